# One kernel beside each agent, on SQLite. A StatefulSet, so that each gets its own store back.
# It needs a Secret named toolkernel, with AGENT_TOKEN.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: agent
spec:
  serviceName: agent
  selector:
    matchLabels: { app: agent }
  template:
    metadata:
      labels: { app: agent }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      terminationGracePeriodSeconds: 60 # The agent stops first, and then the kernel drains.
      securityContext: { runAsNonRoot: true, fsGroup: 10001 }
      initContainers:
        - name: toolkernel
          image: toolkernel # Yours, built from deploy/Dockerfile.
          restartPolicy: Always
          envFrom:
            - secretRef: { name: toolkernel }
          env:
            - { name: OTEL_METRICS_EXPORTER, value: prometheus }
            - { name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0 }
          ports:
            - { name: metrics, containerPort: 9464 }
          volumeMounts:
            - { name: store, mountPath: /data }
          startupProbe:
            grpc: { port: 50051 }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            grpc: { port: 50051 }
      containers:
        - name: agent
          image: agent # Yours.
          env:
            - { name: TOOLKERNEL_TARGET, value: "127.0.0.1:50051" }
            - name: TOOLKERNEL_TOKEN
              valueFrom:
                secretKeyRef: { name: toolkernel, key: AGENT_TOKEN }
  volumeClaimTemplates:
    - metadata: { name: store }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }

# Kernels that share a PostgreSQL store.
# They need a Secret named toolkernel, with AGENT_TOKEN and TOOLKERNEL_STORE.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolkernel
spec:
  replicas: 2
  strategy:
    # Use `type: Recreate` for a release that changes the store's format (docs/deployment.md).
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: { app: toolkernel }
  template:
    metadata:
      labels: { app: toolkernel }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      terminationGracePeriodSeconds: 30
      securityContext: { runAsNonRoot: true }
      containers:
        - name: toolkernel
          image: toolkernel # Yours, built from deploy/Dockerfile.
          envFrom:
            - secretRef: { name: toolkernel }
          env:
            - { name: OTEL_METRICS_EXPORTER, value: prometheus }
            - { name: OTEL_EXPORTER_PROMETHEUS_HOST, value: 0.0.0.0 }
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: metrics, containerPort: 9464 }
          readinessProbe:
            grpc: { port: 50051 }
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata:
  name: toolkernel
spec:
  selector: { app: toolkernel }
  ports:
    - { port: 50051, appProtocol: grpc }

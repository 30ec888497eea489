# AGENT_TOKEN=... PGPASSWORD=... docker compose -f deploy/compose.yaml up
services:
  toolkernel:
    build: { context: .., dockerfile: deploy/Dockerfile }
    environment:
      TOOLKERNEL_STORE: postgresql://postgres@db/postgres
      PGPASSWORD: ${PGPASSWORD:?}
      AGENT_TOKEN: ${AGENT_TOKEN:?}
      OTEL_METRICS_EXPORTER: prometheus
      OTEL_EXPORTER_PROMETHEUS_HOST: 0.0.0.0
    expose: [9464] # The metrics, for a Prometheus on the same network.
    ports: ["127.0.0.1:50051-50052:50051"]
    deploy: { replicas: 2 }
    stop_grace_period: 30s
    depends_on:
      db: { condition: service_healthy }
  db:
    image: postgres:17
    environment:
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    volumes: ["store:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 2s
      retries: 30
volumes:
  store:

# From the repository's root: docker build -f deploy/Dockerfile -t toolkernel .
# Debian, not Alpine: the CEL runtime has no wheels for musl.
FROM python:3.13-slim AS build
COPY pyproject.toml README.md /source/
COPY proto /source/proto
COPY client/toolkernel /source/client/toolkernel
COPY server /source/server
RUN python -m venv /opt/toolkernel && /opt/toolkernel/bin/pip install --no-cache-dir "/source[otel,postgres]"

FROM python:3.13-slim
# The server kills its tools' orphans, and needs a first process that reaps them.
RUN apt-get update && apt-get install -y --no-install-recommends tini && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home toolkernel && install -d -o toolkernel /data /workspace
COPY --from=build /opt/toolkernel /opt/toolkernel
# Put your own tools and config in the place of these.
COPY examples/tools.py deploy/toolkernel.toml /app/
ENV PATH=/opt/toolkernel/bin:$PATH
USER 10001
WORKDIR /app
EXPOSE 50051 8080 9464
ENTRYPOINT ["tini", "--", "toolkernel"]
CMD ["serve"]

"""An OTLP receiver on loopback."""

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.calls import eventually
from tests.support.endpoint import Endpoint


class Collector(Endpoint):
    def env(self, **more):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "20", **more}

    def spans(self, count):
        """By call id, once that many have arrived."""

        def arrived():
            bodies = [body for _, path, _, body in self.requests if path == "/v1/traces"]
            batches = [
                b
                for body in bodies
                for b in ExportTraceServiceRequest.FromString(body).resource_spans
            ]
            found = [s for b in batches for scope in b.scope_spans for s in scope.spans]
            return found if sum(s.name.startswith("execute_tool") for s in found) >= count else None

        return {attributes(s).get("gen_ai.tool.call.id", s.name): s for s in eventually(arrived)}


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}

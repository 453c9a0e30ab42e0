"""What the routes of Prometheus and OpenTelemetry take and give."""

from fastcol_server.core.query.specs import usual
from fastcol_server.core.util.schema import JSON, EndpointSpec, Media, Parameter

PROTOBUF = "application/x-protobuf"
_PARTLY = {"partialSuccess?": {"rejectedDataPoints": str | int, "errorMessage": str}}

METRICS = EndpointSpec(
    "The newest values, as dcgm-exporter gives them to Prometheus",
    Media({"text/plain": str}),
    usual("where kind", jobs=Parameter("Label series with their jobs", bool)),
)
WRITE = EndpointSpec(
    "Store Prometheus remote write 1.0: a WriteRequest, with `Content-Encoding: snappy`",
    None,
    body=Media({PROTOBUF: bytes}),
)
OTLP = EndpointSpec(
    "Store OTLP/HTTP metrics: an ExportMetricsServiceRequest, answered in the same encoding",
    Media({PROTOBUF: bytes, JSON: _PARTLY}),
    body=Media({PROTOBUF: bytes, JSON: {"resourceMetrics?": [object]}}),
    errors=Media({PROTOBUF: bytes, JSON: {"code?": int, "message": str}}),
)

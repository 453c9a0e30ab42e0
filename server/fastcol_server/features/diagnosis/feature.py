"""The parts of this feature."""

from fastcol_server.core.util.feature import Feature

DIAGNOSIS = Feature(
    __package__,
    endpoints=("endpoints:ENDPOINTS", "probes:ENDPOINTS"),
)

"""Every endpoint that a server with these features has, by name."""

from fastcol_server.core.query.endpoints import ENDPOINTS, Endpoint
from fastcol_server.core.util.feature import Features


def all_endpoints(features: Features) -> dict[str, Endpoint]:
    parts = ENDPOINTS, *features.load("endpoints")
    return {name: endpoint for part in parts for name, endpoint in part.items()}

"""The parts of this feature."""

from fastcol_server.core.util.feature import Feature

PROMETHEUS = Feature(
    __package__,
    routes=("api:add_routes", "outputs.api:add_routes"),
    readers=("backfill:READERS",),
    services=("scraping:Scraping", "forwarding:Forwarding"),
)

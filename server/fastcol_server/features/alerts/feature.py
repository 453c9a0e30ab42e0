"""The parts of this feature."""

from fastcol_server.core.util.feature import Feature

ALERTS = Feature(
    __package__,
    tables=(
        "tables.incidents:Incidents",
        "tables.recent_events:RecentEvents",
        "tables.audit:Audit",
        "tables.maintenance:Maintenance",
        "tables.actions:Actions",
    ),
    endpoints=("endpoints:ENDPOINTS", "site:ENDPOINTS"),
    routes=("api:add_routes",),
    services=("workers:Alerting",),
)

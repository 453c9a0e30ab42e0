"""The parts of this feature."""

from fastcol_server.core.util.feature import Feature

JOBS = Feature(
    __package__,
    tables=(
        "tables.jobs:Jobs",
        "tables.writer:JobWriter",
        "tables.hour_parts:HourParts",
        "tables.inventory:InventoryTable",
    ),
    records=("records:JobRecords", "records:OutageRecords", "records:InventoryRecords"),
    labels=("labels:JobJoin",),
    endpoints=("report.endpoints:ENDPOINTS", "usage.endpoint:ENDPOINTS", "plan.endpoint:ENDPOINTS"),
    routes=("api:add_routes",),
    readers=("readers.formats:READERS",),
    services=("prices:Prices", "polling:SlurmPolling"),
    tasks=("tasks:Summaries",),
)

"""The parts of this feature."""

from fastcol_server.core.util.feature import Feature

RUNS = Feature(
    __package__,
    tables=("tables.runs:Runs", "artefacts.tables:Artefacts"),
    endpoints=("endpoints:ENDPOINTS", "artefacts.endpoint:ENDPOINTS"),
    routes=("api:add_routes", "artefacts.api:add_routes"),
    services=("artefacts.options:ArtefactOptions",),
    tasks=("cost:Costs",),
    backup=("backup:RunsBackup",),
)

"""The parts of this feature."""

from fastcol_server.core.util.feature import Feature

FABRIC = Feature(
    __package__,
    tables=("tables:LinkTables",),
    records=("records:LinkRecords", "records:MemberRecords"),
    labels=("labels:FabricJoin",),
    endpoints=("listing:ENDPOINTS", "ports:ENDPOINTS"),
    readers=("switches.readers:READERS", "readers.formats:READERS"),
    services=("workers:SwitchStreaming",),
)

"""The classes of XIDs, by the first action that NVIDIA's catalogue gives for each."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fastcol import limits
from fastcol.sources.logs.faults import GRADED_XIDS, OFF_BUS_XID, RECOVERY_XID, grade
from fastcol_server.core.inventory.catalog import Catalog

MEMORY_XIDS = [48, 64, 95, 140]
NVLINK_XID = 74
FIRMWARE_XIDS = [62, 109, 119, 120]
RESET_XIDS = [46, 110, 136, 143, 155, 156, 158]  # the others that need one
CRITICAL_XIDS = [OFF_BUS_XID, *MEMORY_XIDS, NVLINK_XID, *FIRMWARE_XIDS, *RESET_XIDS]
CORRECTED_XIDS = [63, 92]  # a row marked for remapping, and many corrected errors
CONTAINED_XID = 94
APPLICATION_XIDS = [13, 31, 43, 45]
FOLLOWING_XIDS = [45, RECOVERY_XID]
RESET_ACTIONS = [1, 2, 4]  # reset, reboot, drain and reset; 3 only drains peers' traffic

Counts = Counter[tuple[Any, str]]  # by code and host


def stops_work(fields: Mapping[str, Any]) -> bool:
    """Whether the GPU has failed."""
    code, fields = fields.get("xid"), grade(fields)
    if code in GRADED_XIDS:
        return fields.get("fatal") is True
    if code == RECOVERY_XID:
        return fields.get("recovery_action") in RESET_ACTIONS
    return code in CRITICAL_XIDS or code == CONTAINED_XID


def xids_within(
    catalog: Catalog, held: Mapping[str, tuple[int, int]]
) -> tuple[list[dict[str, Any]], Counts]:
    """Those on each GPU, by UUID, from its start up to and at its end. The counts are never cut."""
    listed, counts = [], Counts()
    for event in catalog.events.xids(held, limits.EVENTS_LISTED):
        code = event["fields"].get("xid")
        listed.append(
            {"time": event["time"], "host": event["host"], "uuid": event["entity"], "xid": code}
        )
        counts[code, event["host"]] += event["stands_for"]
    return listed, counts

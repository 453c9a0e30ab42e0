"""Asks nvidia-smi, and reads its answers."""

import re
from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

from fastcol.agent.doctor.compare.readings import SMI, Inventory, Reading, number
from fastcol.errors import Unavailable
from fastcol.metrics import METRICS
from fastcol.sources._nvml import GPM_IDS

HELP = [SMI, "--help-query-gpu"]
REPORT = [SMI, "-q", "-x"]
RECOVERY = "gpu_recovery_action"
_GPM = sorted(GPM_IDS, key=GPM_IDS.__getitem__)
_LABELS = {
    "index": "gpu",
    "name": "model",
    "serial": "serial",
    "pci.bus_id": "bus_id",
    "driver_version": "driver",
}
_INSTANCE_PATHS = {"mem_used": "fb_memory_usage/used", "mem_total": "fb_memory_usage/total"}


def known_fields(help_text: str) -> dict[str, str]:
    """The metric of each field to ask for. One unknown field would fail the whole query."""
    known = set(re.findall(r'"([\w.]+)"', "\n".join(re.findall(r'^".*', help_text, re.M))))
    fields = {RECOVERY: "reset_required"} if RECOVERY in known else {}
    for metric in METRICS:
        if field := next((name for name in metric.smi if name in known), None):
            fields[field] = metric.name
    return fields


def query(fields: Mapping[str, str] = _LABELS) -> list[str]:
    return [SMI, f"--query-gpu=uuid,{','.join(fields)}", "--format=csv"]


def _cells(text: str, fields: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Columns are known by their place, since the header may respell a field."""
    for line in text.splitlines():
        uuid, *cells = line.split(", ")
        if uuid.startswith("GPU-") and len(cells) == len(fields):
            yield from ((uuid, *pair) for pair in zip(fields.values(), cells, strict=True))


def read_labels(text: str) -> Inventory:
    inventory: Inventory = {}
    for uuid, label, cell in _cells(text, _LABELS):
        if not _is_blank(cell):
            inventory.setdefault(uuid, {})[label] = cell
    return inventory


def read_query(text: str, fields: Mapping[str, str], time: float) -> Iterator[Reading]:
    for uuid, metric, cell in _cells(text, fields):
        value = _needs_reset(cell) if metric == "reset_required" else number(cell)
        if value is not None:
            yield Reading(SMI, uuid, metric, time, value)


def _is_blank(cell: str) -> bool:
    return cell in ("", "N/A") or cell.startswith("[")


def _needs_reset(action: str) -> float | None:
    return None if _is_blank(action) else float(bool(re.search("reset|reboot", action, re.I)))


def read_report(text: str, time: float) -> tuple[Inventory, list[Reading]]:
    """What a query does not offer: minor numbers, PCIe replays, and MIG instances' memory."""
    try:
        report = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise Unavailable(f"the report of '{' '.join(REPORT)}' is not XML: {error}") from None
    inventory: Inventory = {}
    cells = []
    for gpu in report.findall("gpu"):
        uuid = gpu.findtext("uuid", "")
        if not _is_blank(minor := gpu.findtext("minor_number", "")):
            inventory[uuid] = {"minor": minor}
        cells.append((uuid, "pcie_replays", gpu.findtext("pci/replay_counter", "")))
        for instance in gpu.findall("mig_devices/mig_device"):
            device = f"{uuid}/{instance.findtext('gpu_instance_id')}"
            cells += [(device, m, instance.findtext(at, "")) for m, at in _INSTANCE_PATHS.items()]
    values = ((device, metric, number(cell)) for device, metric, cell in cells)
    return inventory, [
        Reading(SMI, d, m, time, value) for d, m, value in values if value is not None
    ]


def monitor(seconds: int) -> list[str]:
    ids = ",".join(str(GPM_IDS[name]) for name in _GPM)
    return [SMI, "dmon", "-s", "u", f"--gpm-metrics={ids}", "-c", str(seconds)]


def read_monitor(text: str, inventory: Inventory, start: float) -> Iterator[Reading]:
    """GPM's columns come last. They are known by place, since some versions misname NVLink's."""
    uuids = {labels["gpu"]: uuid for uuid, labels in inventory.items() if "gpu" in labels}
    rows = dict.fromkeys(uuids, 0)
    has_gpm = False
    for cells in map(str.split, text.splitlines()):
        if cells[:2] == ["#", "Idx"]:
            has_gpm = sum(unit.startswith("GPM:") for unit in cells) == len(_GPM)
        elif has_gpm and len(cells) > len(_GPM) and cells[0] in uuids:
            rows[cells[0]] += 1
            for metric, cell in zip(_GPM, cells[-len(_GPM) :], strict=True):
                if (value := number(cell)) is not None:
                    yield Reading(SMI, uuids[cells[0]], metric, start + rows[cells[0]], value)

"""The page of `/metrics`: each device's newest 30 s window."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastcol import exposition, limits
from fastcol.exposition import FAMILIES, Family, Holder, label_text
from fastcol.metrics import ENTITY_KINDS, WINDOW_S
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.core.query.result import Floats
from fastcol_server.core.util import deadline
from fastcol_server.core.util.fields import check_choice
from fastcol_server.features.prometheus.outputs import windows
from fastcol_server.features.prometheus.outputs.windows import Device, Held

SILENT_S = 75  # a sender of rollups alone is up to 50 s behind
JOB_NEWS_S = 180  # a job that has not ended is taken to run for this long after the last news
READ_AT_ONCE = 1024
_GONE = ("gpu_lost", "gpu_hung")


def page(planner: Planner, parameters: Parameters) -> Iterator[str]:
    """One family after another."""
    now, index = int(planner.clock()), planner.catalog.entities.label_index()
    jobs = check_choice(parameters.one("jobs") or "false", ("true", "false"), "'jobs'")
    kinds = [kind] if (kind := parameters.kind()) else ENTITY_KINDS
    rows = np.concatenate([index.select(EVERYTHING, k, parameters.where()) for k in kinds])
    # A GPU whose labels have just changed shows once, with the new ones.
    rows = index.overlapping(rows, now, now + 1)
    rows = rows[index.data_end[rows] > now - exposition.XID_SHOWN_S]
    devices = windows.devices_of(index, rows.tolist(), planner.catalog.simulated)
    values = _newest(planner, index, devices, now)
    xids, gone = _trouble(planner, now)
    values[[device.labels.get("UUID") in gone for device in devices]] = np.nan
    is_live = np.count_nonzero(~np.isnan(values), axis=1).tolist()

    held = windows.holds_by_row(planner, index, now - JOB_NEWS_S, now + 1) if jobs == "true" else {}
    holders = [_holders(held.get(device.rows[-1], ()), now) for device in devices]
    labels = [d.labels | exposition.job_labels(h) for d, h in zip(devices, holders, strict=True)]
    texts = list(map(label_text, labels))
    for family, column in zip(FAMILIES, values.T, strict=True):
        having = np.flatnonzero(~np.isnan(column))
        yield family.text(zip([texts[i] for i in having], column[having].tolist(), strict=True))
    yield exposition.xid_text(
        (own, xid)
        for device, own, live in zip(devices, labels, is_live, strict=True)
        if device.kind == "gpu" and ((xid := xids.get(own.get("UUID", ""))) or live)
    )
    yield exposition.JOB_SHARE.text(
        sample
        for device, some, live in zip(devices, holders, is_live, strict=True)
        if live
        for sample in exposition.share_samples(device.labels, some)
    )


def _newest(planner: Planner, index: LabelIndex, devices: Sequence[Device], now: int) -> Floats:
    """By device and family."""
    start, end = (now - SILENT_S) // WINDOW_S * WINDOW_S, now - now % WINDOW_S + WINDOW_S
    starts, parts = np.arange(start, end, WINDOW_S), [np.empty((0, len(FAMILIES)))]
    for some in windows.in_slices(devices, READ_AT_ONCE):
        deadline.check()
        cells = windows.read_windows(planner, index, some, start, end)
        stored = windows.typical(cells).round()
        # A counter that stands alone covers no seconds, but is a reading all the same.
        covered = np.where(cells["seconds"] > 0, cells["seconds"], WINDOW_S)
        stored[starts + covered <= now - SILENT_S] = np.nan
        newest = np.where(np.isnan(stored), 0, np.arange(len(starts))).max(axis=2, keepdims=True)
        parts.append(windows.by_family(some, np.take_along_axis(stored, newest, 2)[:, :, 0]))
    return np.concatenate(parts)


def _trouble(planner: Planner, now: int) -> tuple[dict[str, tuple[int, int]], set[str]]:
    """By UUID: the time and code of recent XIDs, and the GPUs that an agent has just given up."""
    xids, gone, find = {}, set(), planner.catalog.events.find
    since = now - exposition.XID_SHOWN_S + 1
    for event in reversed(find(EVERYTHING, since, now + 1, {"name": ["xid"]}, limits.ENTITIES)):
        if type(code := event["fields"].get("xid")) is int and event["kind"] in ("gpu", "mig"):
            xids[exposition.parent_of(str(event["entity"]))] = event["time"], code
    names = {"name": [*_GONE, "gpu_back"]}
    for event in reversed(find(EVERYTHING, now - SILENT_S, now + 1, names, limits.ENTITIES)):
        if event["name"] in _GONE:
            gone.add(event["entity"])
        else:
            gone.discard(event["entity"])
    return xids, gone


def _holders(held: Sequence[Held], now: int) -> list[Holder]:
    # A hold that ended where another began has been replaced, by another job or share.
    latest = max((one.start for one in held), default=0)
    current = (one for one in held if one.end > (now if one.is_over else latest))
    return [one.holder for one in current]


# The server's own figures: where each is in `/api/v1/server`, its name, and what it is.
_OWN = (
    ("batches", "batches_total", "Batches stored."),
    ("refused", "refused_batches_total", "Batches refused."),
    ("rejected", "rejected_values_total", "Values that were out of range."),
    ("free_bytes", "disk_free_bytes", "Room left on the data's disk."),
    ("memory_bytes", "memory_bytes", "Memory of the server's processes."),
)
_FORWARDING = (
    ("lag_s", "forward_lag_seconds", "The age of the newest window that has been forwarded."),
    ("sent", "forward_samples_total", "Samples that the receiver has taken."),
    ("refused", "forward_refused_samples_total", "Samples in requests refused for good."),
    ("failures", "forward_failures_total", "Requests that failed and were tried again."),
)


def own_figures(stats: Mapping[str, Any]) -> Iterator[str]:
    for figures, table in (stats, _OWN), (stats.get("forwarding") or {}, _FORWARDING):
        for key, name, text in table:
            if figures.get(key) is not None:
                kind = "counter" if name.endswith("_total") else "gauge"
                yield Family(f"fastcol_{name}", kind, text).text([("", figures[key])])

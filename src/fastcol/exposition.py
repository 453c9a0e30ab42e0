"""The metric table as Prometheus sees it: dcgm-exporter's names, units and labels.

The text is written here because prometheus_client renames every counter to end in `_total`, which
DCGM's do not, and because it would load OpenSSL into the agent.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fastcol.metrics import METRICS, MIB, Kind, Metric

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
XID_SHOWN_S = 300  # DCGM shows the last XID for ever, so that an alert on it never clears
# On every device's series, so that those that come back to a server are known.
MARK, MARK_VALUE = "exported_by", "fastcol"

Labels = Mapping[str, str]


class Family(NamedTuple):
    """Its value is the sum of `terms`, each a metric's stored integer times a weight, over `per`.

    Whole weights and one division keep 0.9956 from becoming 0.9956000000000002. `otherwise` is
    the metric that is taken where a device lacks the terms.
    """

    name: str
    type: str
    help: str
    terms: Mapping[str, int] = {}
    per: int = 1
    otherwise: str | None = None

    def text(self, samples: Iterable[tuple[str, float]]) -> str:
        """Takes each sample's `label_text` and value. A family with none is left out."""
        name = self.name
        lines = "".join([f"{name}{labels} {value:.15g}\n" for labels, value in samples])
        return lines and f"# HELP {name} {self.help}\n# TYPE {name} {self.type}\n{lines}"


class Holder(NamedTuple):
    """A job on a GPU or MIG instance."""

    job: str
    scheduler: str | None
    user: str | None
    account: str | None
    share: float


# Prometheus wants base units: the suffix, and the fraction that leads there.
_BASE_UNITS = {
    "%": ("_ratio", 1, 100),
    "KiB": ("_bytes", 1024, 1),
    "MiB": ("_bytes", MIB, 1),
    "ms": ("_seconds", 1, 1000),
    "µs": ("_seconds", 1, 10**6),
    "GB/s": ("_bytes_per_second", 10**9, 1),
    "Gb/s": ("_bytes_per_second", 10**9 // 8, 1),
}


def _family(metric: Metric) -> Family:
    kind = "counter" if metric.kind == Kind.COUNTER else "gauge"
    if metric.dcgm:
        name, factor = next(iter(metric.dcgm.items()))
        times, per = max(1, round(1 / factor)), max(1, round(factor))
    else:
        suffix, times, per = _BASE_UNITS.get(metric.unit, ("", 1, 1))
        name = f"fastcol_{metric.name}{suffix}" + "_total" * (kind == "counter")
    family = Family(name, kind, f"{metric.title}.", {metric.name: times}, per * metric.scale)
    if metric.name == "engine_active":
        return family._replace(help=f"{metric.title}, else utilisation.", otherwise="gpu_util")
    return family


FAMILIES = (
    *map(_family, METRICS),
    Family("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", "gauge", "Clock-event reasons.", {"throttle": 1}),
    Family(
        "DCGM_FI_DEV_FB_FREE",
        "gauge",
        "Memory free or reserved.",
        {"mem_total": 1, "mem_used": -1},
    ),
    Family(  # DCGM types it as a counter, but it is a rate
        "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL",
        "gauge",
        "NVLink sent and received, in 1000 KiB a second.",
        {"nvlink_tx": 1024, "nvlink_rx": 1024},
        1000,
    ),
)
XID = Family("DCGM_FI_DEV_XID_ERRORS", "gauge", "The last XID of the past five minutes, else 0.")
XID_TIME = Family("fastcol_xid_timestamp_seconds", "gauge", "When that XID came.")
JOB_SHARE = Family("fastcol_job_share_ratio", "gauge", "How much of the device a job holds.")

_RENAMED = {
    "gpu": "gpu",
    "model": "modelName",
    "bus_id": "pci_bus_id",
    "driver": "DCGM_FI_DRIVER_VERSION",
}
_LEFT_OUT = {*_RENAMED, "host", "uuid", "serial", "minor", "parent", "instance", "profile"}
# Prometheus, or this module, gives these a meaning. A site's own get `site_` in front.
_TAKEN = {
    *_RENAMED.values(),
    *("Hostname", "hostname", "UUID", "device", "GPU_I_ID", "GPU_I_PROFILE", "err_code"),
    *("hpc_job", "pod", "namespace", "shared", "user", "account", "job", "le", "quantile"),
    MARK,
}


def parent_of(instance: str) -> str:
    """The UUID of a MIG instance's GPU."""
    return instance.partition("/")[0]


def device_labels(kind: str, labels: Labels) -> dict[str, str]:
    """From an entity's own labels, `host` and `uuid` among them."""
    found = {"Hostname": labels["host"], "hostname": labels["host"]}  # the old and new spelling
    found[MARK] = MARK_VALUE
    found |= {new: labels[old] for old, new in _RENAMED.items() if old in labels}
    if "gpu" in labels:
        found["device"] = f"nvidia{labels['gpu']}"
    if "uuid" in labels:
        parts = labels["uuid"].split("/", 2) if kind == "mig" else [labels["uuid"]]
        found.update(zip(("UUID", "GPU_I_ID", "GPU_I_PROFILE"), parts, strict=False))
    for name in sorted(labels.keys() - _LEFT_OUT):
        safe = re.sub(r"\W", "_", name, flags=re.ASCII)
        is_taken = safe in _TAKEN or re.match(r"__|\d", safe)
        found.setdefault(f"site_{safe}" if is_taken else safe, labels[name])
    return found


def job_labels(holders: Sequence[Holder]) -> dict[str, str]:
    """dcgm-exporter repeats a shared GPU for each job, and sums then count it several times."""
    found: dict[str, set[str]] = {}
    for holder in holders:
        namespace, slash, pod = holder.job.partition("/")
        is_pod = slash and holder.scheduler == "kubernetes"
        own = {"namespace": namespace, "pod": pod} if is_pod else {"hpc_job": holder.job}
        for name, value in {**own, "user": holder.user, "account": holder.account}.items():
            if value:
                found.setdefault(name, set()).add(value)
    if len(holders) > 1:
        found["shared"] = {"true"}
    return {name: ",".join(sorted(values)) for name, values in found.items()}


def share_samples(labels: Labels, holders: Iterable[Holder]) -> Iterable[tuple[str, float]]:
    return {label_text({**labels, **job_labels([one])}): one.share for one in holders}.items()


def xid_text(last: Iterable[tuple[Labels, tuple[int, int] | None]]) -> str:
    """Takes each GPU's labels, with the time and code of its recent XID if it had one."""
    codes, times = [], []
    for labels, xid in last:
        time, code = xid or (0, 0)
        codes.append((label_text({**labels, "err_code": str(code)}), code))
        if xid:
            times.append((codes[-1][0], time))
    return XID.text(codes) + XID_TIME.text(times)


def label_text(labels: Labels) -> str:
    pairs = (
        (name, value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n"))
        for name, value in labels.items()
    )
    return "{" + ",".join(f'{name}="{value}"' for name, value in pairs) + "}" if labels else ""

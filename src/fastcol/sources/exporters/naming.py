"""Tells from a series' name and labels whose it is, which metric it is, and which job it names."""

import re
import zlib
from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.exposition import MARK, MARK_VALUE
from fastcol.metrics import BY_NAME, METRICS, MIB, Metric
from fastcol.sources.exporters.processes import is_of_process
from fastcol.wire.records import Entity

Tags = Mapping[str, str]

NO_HOST = "unknown"
SITE_LABELS = ("cluster", "rack")

# Each fact's spellings, the surest first. In a pod, the exporter's Hostname may be the pod's name.
_HOST = ("Hostname", "hostname", "k8s.node.name", "host.name", "instance", "host")
_GPU_HOST = ("host", "node", "kubernetes_node", "k8s.node.name", *_HOST)
_UUID = ("UUID", "uuid", "gpu.uuid", "hw.id", "hw.parent")
_INDEX = ("gpu", "gpu.number", "gpu_number")
_DESCRIPTION = {
    "model": ("modelName", "hw.model", "gpu.model"),
    "bus_id": ("pci_bus_id",),
    "driver": ("DCGM_FI_DRIVER_VERSION", "DCGM_FI_SYSTEM_DRIVER_VERSION", "hw.driver_version"),
    "serial": ("DCGM_FI_DEV_SERIAL", "DCGM_FI_DEV_BOARD_SERIAL", "hw.serial_number"),
    "minor": ("minor_number",),
}
_PODS = (
    ("exported_namespace", "exported_pod"),
    ("pod_namespace", "pod_name"),
    ("namespace", "pod"),
)
_ORIGIN = ("job", "instance", "service.name", "service.instance.id")
# These say where a series comes from, and so are no part of a custom metric's name.
_AMBIENT = {*_HOST, *_ORIGIN, *SITE_LABELS, "prometheus", "prometheus_replica"}
_GPU_AMBIENT = {
    *(*_AMBIENT, *_GPU_HOST, *_UUID, *_INDEX, "GPU_I_ID", "GPU_I_PROFILE", "device", "model"),
    *("hw.type", "hw.name", "hw.vendor", "hw.firmware_version", "container", "hpc_job"),
    *(name for names in (*_DESCRIPTION.values(), *_PODS) for name in names),
}

_EXPORTERS = ("DCGM_", "nvidia_gpu_")
_GPU_FAMILIES = (*_EXPORTERS, "hw.gpu.", "gpu.dcgm.", "nvml.gpu.")
_OF_EVERY_TARGET = re.compile(r"up$|(scrape|go|process|promhttp)_")
# The exporter repeats the whole card's other readings under each of its instances.
_OF_INSTANCE = re.compile(r"DCGM_FI_(PROF|DEV_FB)_")
_SENSORS = ("die", "gpu", "memory")
_OTEL_UNITS = {"%": "1", "MiB": "By", "°C": "Cel"}

# Their values name an action, which may or may not be a reset.
RECOVERY_ACTIONS = ("DCGM_FI_DEV_GPU_RECOVERY_ACTION", "DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION")
# A name with the labels that pick one of its series, as `_qualified` writes it.
_OTHER_SPELLINGS = {
    "hw.gpu.utilization/hw.gpu.task:general": ("gpu_util", 100),
    "hw.errors/error.type:corrected": ("ecc_corrected", 1),
    "hw.errors/error.type:uncorrected": ("ecc_uncorrected", 1),
    "gpu.dcgm.memory.bandwidth_utilization": ("dram_active", 100),
    "gpu.dcgm.memory.bytes_used/gpu.memory.state:used": ("mem_used", 1 / MIB),
    "nvml.gpu.memory.bytes_used/memory_state:used": ("mem_used", 1 / MIB),
    **{
        f"gpu.dcgm.pipe.utilization/gpu.pipe:{pipe}": (f"{pipe}_active", 100)
        for pipe in ("tensor", "fp64", "fp32", "fp16")
    },
    **dict.fromkeys(RECOVERY_ACTIONS, ("reset_required", 1)),
    "hw.temperature/hw.sensor_location:die": ("temp", 1),
    "hw.temperature/hw.sensor_location:gpu": ("temp", 1),
    "hw.temperature/hw.sensor_location:memory": ("mem_temp", 1),
    "nvidia_gpu_duty_cycle": ("gpu_util", 1),
    "nvidia_gpu_memory_used_bytes": ("mem_used", 1 / MIB),
    "nvidia_gpu_memory_total_bytes": ("mem_total", 1 / MIB),
    "nvidia_gpu_power_usage_milliwatts": ("power", 0.001),
    "nvidia_gpu_temperature_celsius": ("temp", 1),
}
# Exporters before 4.9 do not give the memory's size by default, but its parts.
FREE_MEMORY = {"DCGM_FI_DEV_FB_FREE": 1, "DCGM_FI_DEV_FB_FREE_BYTES": 1 / MIB}
RESERVED_MEMORY = {"DCGM_FI_DEV_FB_RESERVED": 1, "DCGM_FI_DEV_FB_RESERVED_BYTES": 1 / MIB}
MEMORY_PARTS = FREE_MEMORY.keys() | RESERVED_MEMORY.keys()  # custom metrics that always have room


class Role(Enum):
    """What a series' values tell, where they are more than readings."""

    LAST_XID = auto()
    XID_COUNT = auto()
    JOB_ID = auto()
    JOB_UID = auto()


_ROLES = {
    "DCGM_FI_DEV_XID_ERRORS": Role.LAST_XID,
    "DCGM_FI_DEV_XID_ERROR": Role.LAST_XID,
    "DCGM_EXP_XID_ERRORS_COUNT": Role.XID_COUNT,
    "nvidia_gpu_jobId": Role.JOB_ID,
    "nvidia_gpu_jobUid": Role.JOB_UID,
}


class Spelling(NamedTuple):
    metric: Metric
    factor: float  # into the metric's unit
    rank: int  # of several spellings of one metric, the lowest is taken


class Owner(NamedTuple):
    kind: str
    entity: Entity
    labels: Tags


class Meaning(NamedTuple):
    host: str
    owner: Owner  # of the values
    spelling: Spelling | None  # None for a custom metric
    name: str
    origin: str  # tells apart senders of one custom metric
    has_blanks: bool
    role: Role | None
    holder: Owner  # of the job
    job: tuple[str, Tags] | None  # its id and fields


class Refusal(BadInput):
    """Why a series cannot be kept."""


class Echo(Refusal):
    """Kept, it would be shown and come back again, and a dead GPU's last value would never end."""


def _spellings() -> dict[str, Spelling]:
    found = [(m.name, m, 1.0) for m in METRICS]
    found += ((name, m, by) for m in METRICS for name, by in (*m.dcgm.items(), *m.otel.items()))
    found += ((name, BY_NAME[own], by) for name, (own, by) in _OTHER_SPELLINGS.items())
    return {name: Spelling(metric, by, rank) for rank, (name, metric, by) in enumerate(found)}


SPELLINGS = _spellings()


def is_blank(value: float) -> bool:
    """DCGM's numbers for a reading that it does not have."""
    return (
        any(0 <= value - blank <= 3 for blank in (0x7FFFFFF0, 2**47)) or 9.22e18 <= value < 9.23e18
    )


def host_of(name: str, labels: Tags, default: str | None) -> str | None:
    is_gpu = name.startswith(_GPU_FAMILIES) or _uuid(name, labels)
    for label in _GPU_HOST if is_gpu else _HOST:
        text = labels.get(label, "")
        if label == "instance":
            text = re.sub(r"^\w+://|/.*$", "", text)
            text = re.sub(r"^\[(.+)\](:\d+)?$|^([^:]+):\d+$", r"\1\3", text)
        if text and text != "localhost" and _fits(text):
            return text
    return default or ("localhost" if labels.get("instance", "").startswith("localhost") else None)


def scraped_host(resource: Tags) -> str | None:
    """The target, where OpenTelemetry's Collector has scraped it and taken `instance` away."""
    address = _first(resource, ("server.address", "net.host.name"))
    return None if address in ("", "localhost", "127.0.0.1", "::1", "0.0.0.0") else address


def meaning_of(
    name: str,
    labels: Tags,
    default_host: str | None = None,
    context: Tags | None = None,
    unit: str = "",
) -> Meaning:
    """`context` holds labels that a whole group of series has, and that tell none apart."""
    if not name:
        raise Refusal("it has no name")
    if len(name) > limits.TEXT_CHARS:
        raise Refusal(f"its name is over the limit of {limits.TEXT_CHARS} characters")
    if labels.get(MARK) == MARK_VALUE:
        raise Echo("it is fastcol's own output")
    if "le" in labels and name.endswith("_bucket"):
        raise Refusal("a histogram's buckets are not kept")
    own = {label: text for label, text in labels.items() if text and text != "<<<NULL>>>"}
    if sensor := own.get("hw.sensor_location"):  # free text
        own["hw.sensor_location"] = sensor.lower() if sensor.lower() in _SENSORS else sensor
    labels = {**(context or {}), **own}
    # A collector that watches processes names each in the resource. An SDK names itself there.
    of_subject = labels if name.startswith("process.") and "service.name" not in labels else own
    is_of_device = name.startswith(_EXPORTERS) and (name in SPELLINGS or name in _ROLES)
    if not is_of_device and is_of_process(name, of_subject):
        raise Refusal("series of single processes are not kept: a pid or a command line is in it")
    host, is_exporter = host_of(name, labels, default_host), name.startswith(_EXPORTERS)
    card = _card(name, labels, host)
    if not host and not (card and isinstance(card.entity, str)):
        raise Refusal("it names no host")
    host = host or NO_HOST
    owner = holder = Owner("host", host, _site(labels))
    if card:
        owner = holder = _instance(card, labels, host) or card
    role = _ROLES.get(name) if card else None
    telling = own.keys() - (_GPU_AMBIENT if card else _AMBIENT)
    if card and is_exporter:  # one series a device, whatever a site has added to its labels
        telling &= {"xid", "clock_event", "nvlink", "health_watch"}
        if not _OF_INSTANCE.match(name):
            owner = card
    elif "job" in own and _OF_EVERY_TARGET.match(name):
        own["port"] = own.get("instance", "").rpartition(":")[2]
        telling |= {"job", "port"} if own["port"].isdecimal() else {"job"}
    full = _qualified(name, {label: own[label] for label in telling})
    spelling = SPELLINGS.get(full) or (SPELLINGS.get(name) if card else None)
    if spelling and full not in SPELLINGS and "." in name:
        spelling = None  # such as the encoder's utilisation
    if spelling and not (owner.kind in spelling.metric.entities and _agrees(spelling, name, unit)):
        spelling = None
    if not spelling and full in BY_NAME:
        raise Refusal(f"in fastcol that is not a metric of a {owner.kind}")
    origin = "" if card and is_exporter else "|".join(labels.get(one, "") for one in _ORIGIN)
    job = _job(labels) if card and is_exporter else None
    return Meaning(host, owner, spelling, full, origin, name.startswith("DCGM_"), role, holder, job)


def _agrees(spelling: Spelling, name: str, unit: str) -> bool:
    ours = spelling.metric.unit
    expected = _OTEL_UNITS.get(ours, ours)
    return "." not in name or not unit or not expected or unit == expected


def _fits(text: str) -> bool:
    return len(text) <= limits.NAME_CHARS // 2 and text.isprintable()


def _first(labels: Tags, names: tuple[str, ...]) -> str:
    return next((labels[name] for name in names if name in labels and _fits(labels[name])), "")


def _site(labels: Tags) -> dict[str, str]:
    return {name: text for name in SITE_LABELS if (text := _first(labels, (name,)))}


def _uuid(name: str, labels: Tags) -> str | None:
    is_gpu = name.startswith(_GPU_FAMILIES) or labels.get("hw.type") == "gpu"
    for label in _UUID:
        text = labels.get(label, "")
        if match := re.fullmatch(r"(?i)(gpu-)?([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})", text):
            if match[1] or (is_gpu and label != "hw.parent"):
                return f"GPU-{match[2].lower()}"
        elif re.fullmatch(r"GPU-[\w.-]{1,100}", text, re.A):
            return text
    return None


def _card(name: str, labels: Tags, host: str | None) -> Owner | None:
    index = _first(labels, _INDEX)
    if name.startswith(_GPU_FAMILIES) or labels.get("hw.type") == "gpu":
        index = index or re.sub(r"(?i)^(gpu|nvidia)[-_ ]?", "", labels.get("hw.id", ""))
    slot = int(index) if re.fullmatch(r"\d{1,4}", index, re.A) else None
    entity: Entity | None = _uuid(name, labels) or slot
    if _first(labels, _UUID).startswith("MIG-") and not isinstance(entity, str):
        raise Refusal("it names a MIG instance by its own UUID, and not its GPU")
    if entity is None:
        is_gpu = name.startswith("hw.gpu.") or labels.get("hw.type") == "gpu"
        if not (is_gpu and host and (own := _first(labels, ("hw.id",)))):
            if name in SPELLINGS and name.startswith(_GPU_FAMILIES):
                raise Refusal("it names no GPU")
            return None
        entity = f"{host}:{own}"[: limits.NAME_CHARS]
    found = {label: _first(labels, names) for label, names in _DESCRIPTION.items()}
    found["model"] = found["model"] or _first(
        labels, ("name",) if name.startswith("nvidia_gpu_") else ("model",)
    )
    found["gpu"] = "" if slot is None else str(slot)
    return Owner("gpu", entity, {**_site(labels), **{k: text for k, text in found.items() if text}})


def _instance(card: Owner, labels: Tags, host: str) -> Owner | None:
    if not re.fullmatch(r"\d{1,4}", instance := labels.get("GPU_I_ID", ""), re.A):
        return None
    parent = card.entity if isinstance(card.entity, str) else f"{host}:{card.entity}"
    match = re.search(r"\d{1,2}g\.\d{1,4}gb[!-.0-~]{0,16}", labels.get("GPU_I_PROFILE", ""))
    profile = match[0] if match else "unknown"
    shared = {k: text for k, text in card.labels.items() if k in ("gpu", "model", *SITE_LABELS)}
    own = {"parent": parent, "instance": instance, "profile": profile}
    return Owner("mig", f"{parent[:200]}/{instance}/{profile}", shared | own)


def _job(labels: Tags) -> tuple[str, Tags] | None:
    fields = {"cluster": cluster} if (cluster := _first(labels, ("cluster",))) else {}
    if (job := _first(labels, ("hpc_job", "jobid"))) not in ("", "0"):
        user = _first(labels, ("userid",))
        return job, fields | ({"user": user} if user else {})
    for names in _PODS:
        space, pod = (labels.get(name, "") for name in names)
        if pod:
            # Prometheus labels a GPU that no pod holds with the pod that it has scraped.
            if "dcgm-exporter" in pod or not (job := f"{space or 'default'}/{pod}").isprintable():
                return None
            own = {"scheduler": "kubernetes", "account": space[:256], "name": pod[:256]}
            return job[: limits.NAME_CHARS], {"cluster": "kubernetes", **fields, **own}
    return None


def _qualified(name: str, labels: Tags) -> str:
    """What cannot be written in a name is replaced, and a checksum keeps such names apart."""
    parts = [name, *(f"{label}:{text}" for label, text in sorted(labels.items()))]
    exact = "/".join(parts)
    plain = "/".join(re.sub(r"[^\w.:-]", "_", part, flags=re.A) for part in parts)
    if not labels and re.fullmatch(r"[\w.:/-]+", name, re.A):
        plain = name
    if not re.match(r"[A-Za-z_]", plain):
        plain = f"_{plain}"
    if plain == exact and len(plain) <= limits.NAME_CHARS:
        return plain
    return f"{plain[: limits.NAME_CHARS - 9]}-{zlib.crc32(exact.encode(errors='replace')):08x}"

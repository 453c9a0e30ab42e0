"""What a GPU log's column names mean."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from fastcol.metrics import BY_NAME, METRICS, MIB, Metric
from fastcol_server.core.importer.files import units
from fastcol_server.core.importer.files.numbers import plain
from fastcol_server.core.importer.files.stamps import parse_stamp
from fastcol_server.core.importer.files.units import squeeze

RECORD_COMMAND = (
    "nvidia-smi --query-gpu=timestamp,uuid,index,name,utilization.gpu,memory.used,power.draw"
    " --format=csv -l 1"
)
# Columns that say when, where and what. In these tables an earlier name beats a later one.
_ROLES = {
    "time": "timestamp datetime time ts epoch unixtime unixtimestamp epochtime walltime"
    " sampletime isotime t elapsed elapsedtime",
    "date": "date day",
    "host": "hostname host node nodename server machine instance",
    "uuid": "uuid gpuuuid uuid#",
    "index": "gpuindex gpuidx gpuid gpu index idx nvidx gpunum deviceindex deviceid device entity",
    "slot": "pcibusid gpubusid busid pcbid serial gpuserial srnum",
    "model": "modelname gpumodel gpuname name devicename dvnam model",
    "cluster": "cluster",
    "instance": "gpuiid gpuinstanceid",
    "profile": "gpuiprofile migprofile",
    "metric": "metricname metric field fieldname",
    "value": "value metricvalue",
}
_TIME_SUFFIXES = ("", "s", "sec", "seconds", "ms", "us", "ns", "utc", "iso", "local", "unix")
# Names that scripts give their columns.
_COMMON = {
    "gpu_util": "gpuutilization gpuutilisation utilgpu utilization utilisation util gpuusage"
    " gpuload",
    "mem_util": "memutilization memoryutilization memoryutilisation memoryutil utilmem"
    " utilmemory memcopyutilization",
    "sm_active": "smactivity",
    "tensor_active": "tensoractivity",
    "mem_used": "usedmemory usedmem vramused",
    "mem_total": "totalmemory totalmem vramtotal",
    "power": "powerconsumption",
    "temp": "temperature gputemperature",
    "mem_temp": "memorytemperature memtemperature",
    "sm_clock": "clocksm clockscurrentgraphics clocksgr graphicsclock",
    "mem_clock": "memoryclock clockmem clocksmemory",
    "throttle": "throttlereasons throttlereason clockthrottlereasons clockseventreasons",
}
# fmt: off
# `sm` is the share of time that any kernel ran, whatever its name suggests.
_SMI_DMON = {
    "pwr": "power", "gtemp": "temp", "mtemp": "mem_temp", "sm": "gpu_util", "mem": "mem_util",
    "mclk": "mem_clock", "pclk": "sm_clock", "fb": "mem_used", "pci": "pcie_replays",
    "sbecc": "ecc_corrected", "dbecc": "ecc_uncorrected",
    "smutil": "sm_active", "smocc": "sm_occupancy", "mmaact": "tensor_active",
    "dram": "dram_active", "fp64": "fp64_active", "fp32": "fp32_active", "fp16": "fp16_active",
    "pcitx": "pcie_tx", "pcirx": "pcie_rx", "nvltx": "nvlink_tx", "nvlrx": "nvlink_rx",
    "txpci": "pcie_tx", "rxpci": "pcie_rx",
}
_ONLY_SMI_DMON = {"pwr", "gtemp", "mtemp", "mclk", "pclk", "rxpci", "txpci", "sbecc", "smutil"}
# Short names from DCGM's field table, each with the field that it stands for.
_DCGMI = {
    "gputl": "DEV_GPU_UTIL", "mcutl": "DEV_MEM_COPY_UTIL", "power": "DEV_POWER_USAGE",
    "fbusd": "DEV_FB_USED", "fbttl": "DEV_FB_TOTAL", "totec": "DEV_TOTAL_ENERGY_CONSUMPTION",
    "eplmt": "DEV_ENFORCED_POWER_LIMIT", "pmlmt": "DEV_POWER_MGMT_LIMIT",
    "tmptr": "DEV_GPU_TEMP", "mmtmp": "DEV_MEMORY_TEMP", "rpctr": "DEV_PCIE_REPLAY_COUNTER",
    "smclk": "DEV_SM_CLOCK", "mmclk": "DEV_MEM_CLOCK", "dvcctr": "DEV_CLOCK_THROTTLE_REASONS",
    "esatl": "DEV_ECC_SBE_AGG_TOTAL", "edatl": "DEV_ECC_DBE_AGG_TOTAL",
    "crmps": "DEV_CORRECTABLE_REMAPPED_ROWS", "urmps": "DEV_UNCORRECTABLE_REMAPPED_ROWS",
    "rrp": "DEV_ROW_REMAP_PENDING", "rrf": "DEV_ROW_REMAP_FAILURE",
    "smact": "PROF_SM_ACTIVE", "smocc": "PROF_SM_OCCUPANCY", "drama": "PROF_DRAM_ACTIVE",
    "tenso": "PROF_PIPE_TENSOR_ACTIVE", "fp64a": "PROF_PIPE_FP64_ACTIVE",
    "fp32a": "PROF_PIPE_FP32_ACTIVE", "fp16a": "PROF_PIPE_FP16_ACTIVE",
    "gract": "PROF_GR_ENGINE_ACTIVE",
    "pcitx": "PROF_PCIE_TX_BYTES", "pcirx": "PROF_PCIE_RX_BYTES",
    "nvltx": "PROF_NVLINK_TX_BYTES", "nvlrx": "PROF_NVLINK_RX_BYTES",
}
_REASON_BITS = {
    "gpuidle": 0x1, "applicationsclockssetting": 0x2, "swpowercap": 0x4, "hwslowdown": 0x8,
    "syncboost": 0x10, "swthermalslowdown": 0x20, "hwthermalslowdown": 0x40,
    "hwpowerbrakeslowdown": 0x80,
}
# fmt: on
_BRACKETS = re.compile(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]")


class Meaning(NamedTuple):
    rank: int
    role: str = ""
    metric: Metric | None = None
    factor: float | None = 1  # into the metric's unit; None: a ratio or a percentage, by its values
    bit: int = 0  # for a column that holds one clock-event reason
    in_utc: bool = False


def _spellings() -> Iterator[tuple[str, Metric, float | None]]:
    metrics = [metric for metric in METRICS if "gpu" in metric.entities]
    for metric in metrics:
        for name, factor in (*metric.smi.items(), *metric.dcgm.items(), *metric.otel.items()):
            yield name, metric, factor
    for metric in metrics:
        # Scripts that read DCGM use these names for its ratios, and fastcol for percentages.
        either = metric.unit == "%" and metric.nvml.startswith("GPM")
        for name in (metric.name, *_COMMON.get(metric.name, "").split()):
            yield name, metric, None if either else 1
        for name, factor in metric.dcgm.items():
            yield name.split("_", 3)[3], metric, None if either else factor
    fields = {name: (metric, by) for metric in metrics for name, by in metric.dcgm.items()}
    for short, name in _DCGMI.items():
        yield short, *fields["DCGM_FI_" + name]
    yield "txtpt", BY_NAME["pcie_tx"], 1024 / MIB
    yield "rxtpt", BY_NAME["pcie_rx"], 1024 / MIB


def _vocabulary() -> dict[str, Meaning]:
    known: dict[str, Meaning] = {}
    for role, names in _ROLES.items():
        for name in names.split():
            for suffix in _TIME_SUFFIXES if role == "time" and name != "t" else [""]:
                meaning = Meaning(len(known), role, in_utc=suffix == "utc")
                known.setdefault(squeeze(name + suffix), meaning)
    for name, metric, factor in _spellings():
        known.setdefault(squeeze(name), Meaning(len(known), metric=metric, factor=factor))
    for reason, bit in _REASON_BITS.items():
        for family in ("clockseventreasons", "clocksthrottlereasons"):
            known[family + reason] = Meaning(len(known), metric=BY_NAME["throttle"], bit=bit)
    return known


_KNOWN = _vocabulary()
_KNOWN_IN_DMON = _KNOWN | {
    name: Meaning(rank, metric=BY_NAME[metric])
    for rank, (name, metric) in enumerate(_SMI_DMON.items())
}


@lru_cache(maxsize=4096)
def meaning_of(name: str, smi_dmon: bool = False) -> Meaning | None:
    """Case and punctuation do not matter. A unit may follow, in brackets or as a suffix."""
    name = plain(name)
    if len(name) > 100:
        return None
    if name == "__name__":
        return _KNOWN["metricname"]
    known = _KNOWN_IN_DMON if smi_dmon else _KNOWN
    bracketed = _BRACKETS.fullmatch(name)
    key, unit = map(squeeze, bracketed.groups()) if bracketed else (squeeze(name), "")
    splits = [(key, unit)]
    splits += [(key[:at], key[at:]) for at in range(len(key), 0, -1) if key[at:] in units.KNOWN]
    for stem, suffix in splits:
        found = known.get(stem) or known.get(stem.removeprefix("nvidiasmi").removeprefix("gpu"))
        if found and found.metric:
            factor = units.factor(found.metric, suffix) if suffix else found.factor
            if factor or not suffix:
                return found._replace(factor=factor)
        elif found and stem == key and stem in known:
            return found._replace(in_utc=found.in_utc or unit == "utc")
    return meaning_of(bracketed[1], smi_dmon) if bracketed and "[" in bracketed[1] else None


def meanings_of(names: Sequence[str]) -> list[Meaning | None]:
    bare = {squeeze(name.partition("[")[0]) for name in names}
    # dmon's names are too short to trust singly, and DCGM uses some for other units.
    smi_dmon = bool(bare & _ONLY_SMI_DMON) or {"sm", "mem"} <= bare or "gpu [Idx]" in names
    meanings = [meaning_of(name, smi_dmon) for name in names]
    if names and parse_stamp(names[0]):
        meanings[0] = _KNOWN["timestamp"]  # whatever stamps each line has stamped the header too
    return meanings


def header_score(cells: Sequence[str]) -> int:
    """How many columns the cells name; zero if they are data, or name nothing to read."""
    if any(cell.lstrip()[:1].isdigit() for cell in cells[1:]):
        return 0
    meanings = [meaning for meaning in meanings_of(cells) if meaning]
    roles = {meaning.role for meaning in meanings}
    return len(meanings) if "" in roles or "value" in roles else 0

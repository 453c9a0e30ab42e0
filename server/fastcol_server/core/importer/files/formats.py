"""Tells a file's format from its first lines."""

import re
from collections.abc import Sequence
from enum import Enum

from fastcol.errors import BadInput
from fastcol_server.core.importer.files.text import Line

RECORD_COMMAND = (
    "nvidia-smi --query-gpu=timestamp,uuid,index,name,utilization.gpu,memory.used,power.draw"
    " --format=csv -l 1"
)
SMI_DMON_HEADER = re.compile(r'#\s*(?:(?:Date|Time)[\s,;"]+)*[\s,;"]*gpu[\s,;"]+[a-z]')
DCGMI_HEADER = re.compile(r'#[\s,;"]*(?:Entity|GPU)[\s,;"]+[A-Z][A-Z0-9]{2}')

_REFUSED = {
    r"^\W*\| NVIDIA-SMI \d": (
        f"this is nvidia-smi's ASCII table, not CSV. Record with `{RECORD_COMMAND}`"
    ),
    r"=+NVSMI LOG=+|<nvidia_smi_log>": (
        f"this is the report of `nvidia-smi -q`, not CSV. Record with `{RECORD_COMMAND}`"
    ),
    r"#.*\bgpu\W+pid\W+type\b": (
        "this is `nvidia-smi pmon`, which lists processes. Record with `nvidia-smi dmon -o DT`"
    ),
    r"^# (?:HELP|TYPE) \w+ |^\w+\{\w+=\".*\} \S": (
        "this is a Prometheus scrape, not a log. Export the series as CSV, with the columns"
        " timestamp, metric_name, value and uuid"
    ),
    r'^(?:\[?\s*\{\s*(?:"|$)|\[$)': "this is JSON, not CSV. Save it as CSV with a header row",
    r"^NVIDIA-SMI has failed|^Failed to initialize NVML|^Field \".*\" is not a valid field": (
        "the file holds an error message of nvidia-smi, and no readings"
    ),
}


class Format(Enum):
    DELIMITED = "CSV"
    SMI_DMON = "nvidia-smi dmon"
    DCGMI_DMON = "dcgmi dmon"


def detect(head: Sequence[Line]) -> Format:
    for _, text in head:
        if SMI_DMON_HEADER.search(text) and not re.search(r"\bpid\b", text):
            return Format.SMI_DMON
        if DCGMI_HEADER.search(text):
            return Format.DCGMI_DMON
    return Format.DELIMITED


def refuse_lookalikes(head: Sequence[Line]) -> None:
    """For a file in which no table was found: name it, if it is one that people mistake for one."""
    for pattern, message in _REFUSED.items():
        if any(re.search(pattern, text) for _, text in head):
            raise BadInput(message)

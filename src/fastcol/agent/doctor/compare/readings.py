"""What the agent and the tools have read, in one form."""

import re
import subprocess
from typing import NamedTuple

from fastcol.errors import Unavailable

OURS, SMI, DCGMI = "fastcol", "nvidia-smi", "dcgmi"
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?)(?: \S+)?")

# For each device, labels such as its model.
Inventory = dict[str, dict[str, str]]


class Reading(NamedTuple):
    source: str
    device: str  # a GPU's UUID; for a MIG instance, followed by a slash and its id
    metric: str
    time: float
    value: float  # in the metric's unit


def number(cell: str) -> float | None:
    """None for whatever a tool prints in place of a value, such as [N/A]."""
    cell = cell.strip()
    if re.fullmatch(r"0x[0-9A-Fa-f]+", cell):
        return int(cell, 16)
    if match := _NUMBER.fullmatch(cell):
        return float(match[1])
    return {"Yes": 1, "No": 0}.get(cell)


def output_of(words: list[str], timeout_s: float) -> str:
    name = " ".join(word.partition("=")[0] for word in words[:2])
    try:
        done = subprocess.run(
            words,
            capture_output=True,
            errors="replace",
            timeout=timeout_s,
            stdin=subprocess.DEVNULL,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"'{name}' did not answer in {timeout_s:g} s") from None
    except OSError as error:
        raise Unavailable(f"cannot run '{name}': {error.strerror}") from None
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).split())[-200:]
        raise Unavailable(f"'{name}' failed with status {done.returncode}: {said}")
    return done.stdout

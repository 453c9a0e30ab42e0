"""Slurm's lists of resources: `cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G` and `gpu:a100:2`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

AMOUNT_MAX = 2**31

_AMOUNT = re.compile(r"(\d{1,20}(?:\.\d+)?) ?([KMGTP]?)(?:i?B)?", re.ASCII | re.IGNORECASE)
_MIG_PROFILE = re.compile(r"(?<![a-z\d])(?:\dc\.)?(([1-7])g[._]\d+gb)")
_QUARTER_PROFILES = {"1g.6gb", "2g.12gb", "4g.24gb", "2g.48gb", "4g.96gb"}
# Before version 19, Slurm could print a resource's hash in place of its name.
_GRES = re.compile(r"(?:gres[/:])?(?:gpu|7696487)(?::(?!\d+$)([^:=]+))?(?:[:=](\d{1,9}))?")


class Resources(NamedTuple):
    gpus: float | None = None
    model: str | None = None
    cpus: float | None = None
    mem_mib: float | None = None
    nodes: int | None = None


def amount(text: str, bare: str = "") -> float | None:
    """A count or size with Slurm's binary suffixes, in units of `bare`."""
    match = _AMOUNT.fullmatch(text)
    if not match:
        return None
    power = " KMGTP".index(match[2].upper() or bare or " ") - " KMGTP".index(bare or " ")
    value = float(match[1]) * 1024.0**power
    return value if value < AMOUNT_MAX else None


@lru_cache(maxsize=4096)
def parse_tres(text: str) -> Resources:
    """A list that sacct cut short, with a `+`, gives what its whole entries show."""
    entries = text.lower().split(",")
    cut = text.endswith("+")
    counts = dict(entry.split("=", 1) for entry in entries[: -1 if cut else None] if "=" in entry)
    if not counts:
        return Resources()
    kinds = {
        name[len("gres/gpu:") :]: amount(count)
        for name, count in counts.items()
        if name == "gres/gpu" or name.startswith("gres/gpu:")
    }
    # The size of a shard or an MPS unit is the site's choice, so it tells no share of a GPU.
    shared = any(name.startswith(("gres/shard", "gres/mps")) for name in counts)
    unknown = None in kinds.values() or (cut and "" not in kinds) or (shared and not kinds)
    known = {kind: count for kind, count in kinds.items() if count}
    gpus, model = (None, None) if unknown else _count(known.pop("", 0), known)
    nodes = amount(counts.get("node", ""))
    memory = amount(counts.get("mem", ""), "M") or None  # 0 asks for all of a node's
    return Resources(gpus, model, amount(counts.get("cpu", "")), memory, int(nodes or 0) or None)


def parse_gres(text: str) -> Resources:
    """The columns AllocGRES and ReqGRES, which Slurm had until version 20.02."""
    if text.endswith("+"):
        return Resources()
    kinds: dict[str, float] = {}
    for entry in re.sub(r"\([^()]*\)|per_\w+:", "", text.lower()).split(","):
        if match := _GRES.fullmatch(entry):
            kinds[match[1] or ""] = kinds.get(match[1] or "", 0) + int(match[2] or 1)
    total = sum(kinds.values())
    kinds.pop("", None)
    return Resources(*_count(total, kinds))


def _count(total: float, by_model: Mapping[str, float]) -> tuple[float, str | None]:
    """The total includes the GPUs that are also listed by model."""
    unnamed = max(total - sum(by_model.values()), 0)
    gpus = unnamed + sum(count * _share(model) for model, count in by_model.items())
    return gpus, "+".join(sorted(by_model)) or None


def _share(model: str) -> float:
    """A MIG profile is so many of a GPU's seven compute slices; a few GPUs have four."""
    match = _MIG_PROFILE.search(model)
    if not match:
        return 1
    return int(match[2]) / (4 if match[1].replace("_", ".") in _QUARTER_PROFILES else 7)

"""Units in column names and cells, and how they turn into the metric table's."""

from fastcol.metrics import MIB, Metric

# GPU tools write MB for 2**20 bytes, so the decimal prefixes of sizes are read as binary ones.
_SIZES = {"b": 1 / MIB, "byte": 1 / MIB, "bytes": 1 / MIB} | {
    prefix + suffix: 1024.0**power
    for power, prefix in enumerate("kmgt", -1)
    for suffix in ("b", "ib")
}
_RATES = {
    size + per: factor for size, factor in _SIZES.items() for per in ("s", "sec", "pers", "persec")
} | {"bytespersecond": 1 / MIB}
_FACTORS: dict[str, dict[str, float]] = {
    "%": {"%": 1, "pct": 1, "perc": 1, "percent": 1, "percentage": 1}
    | {"ratio": 100, "frac": 100, "fraction": 100},
    "MiB": _SIZES,
    "MiB/s": _RATES,
    "W": {"w": 1, "watt": 1, "watts": 1, "mw": 1e-3, "milliwatts": 1e-3, "kw": 1e3},
    "J": {
        "j": 1,
        "joules": 1,
        "mj": 1e-3,
        "millijoules": 1e-3,
        "kj": 1e3,
        "wh": 3600,
        "kwh": 3.6e6,
    },
    "°C": {"c": 1, "degc": 1, "celsius": 1},
    "MHz": {"mhz": 1, "ghz": 1e3, "khz": 1e-3, "hz": 1e-6},
    "": {"errs": 1, "count": 1, "bool": 1, "mask": 1},
}
KNOWN = frozenset(unit for factors in _FACTORS.values() for unit in factors)


def squeeze(text: str) -> str:
    """Lower case, without spaces and punctuation: how names and units are compared."""
    return "".join(char for char in text.lower() if char.isalnum() or char == "%")


def factor(metric: Metric, unit: str) -> float | None:
    """What turns a value in `unit` into the metric's unit; None if it measures something else."""
    return _FACTORS[metric.unit].get(squeeze(unit).removeprefix("gpm"))

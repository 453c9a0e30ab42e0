"""The data model in plain numpy: one value for each second, and no tiers.

It shares no code with the server, only the metric table.
"""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

import numpy as np

from fastcol.metrics import BY_NAME, Kind

USAGE_PARTS = ("unavailable", "unallocated", "unobserved", "idle", "active")


class Reference:
    def __init__(self, start, end):
        self.start, self.length = start, end - start
        self.readings = defaultdict(dict)  # by entity, metric and rank, then time

    def add(self, record, source):
        for metric, column in zip(record.metrics, record.values, strict=True):
            held = self.readings[record.entity, metric, (record.interval, source)]
            for row, value in enumerate(column):
                if value is not None:
                    time = record.start + row * record.interval
                    held[time] = max(value, held.get(time, value))

    def seconds(self, entity, metric):
        """The winning source's value (a counter's increase) for each second; NaN is missing."""
        result = np.full(self.length, np.nan)
        taken = np.zeros(self.length // 30, bool)
        for rank in sorted(key[2] for key in self.readings if key[:2] == (entity, metric)):
            values, present = self._spread(self.readings[entity, metric, rank], rank[0], metric)
            wins = present.reshape(-1, 30).any(1) & ~taken
            result = np.where(np.repeat(wins, 30), values, result)
            taken |= wins
        return result

    def _spread(self, readings, interval, metric):
        values, present = np.full(self.length, np.nan), np.zeros(self.length, bool)
        times = sorted(readings)
        for time, following in zip(times, [*times[1:], None], strict=False):
            joined = following is not None and following <= time + interval
            span = following - time if joined else interval
            part = slice(time - self.start, time - self.start + span)
            present[part] = True
            if kind_of(metric) != Kind.COUNTER:
                values[part] = readings[time]
            elif joined and (increase := readings[following] - readings[time]) >= 0:
                values[part] = np.diff(increase * np.arange(span + 1) // span)
        return values, present


def kind_of(metric):
    return BY_NAME[metric].kind if metric in BY_NAME else Kind.FLOAT


def summarise(values, metric):
    """Seconds, mean, min and max of some seconds' values."""
    values = values[~np.isnan(values)]
    if not len(values):
        return 0, np.nan, np.nan, np.nan
    if kind_of(metric) == Kind.MASK:
        bits = values.astype(np.int64)
        slowed = (bits & BY_NAME[metric].alarm_bits != 0).mean()
        return len(bits), slowed, np.bitwise_and.reduce(bits), np.bitwise_or.reduce(bits)
    scale = BY_NAME[metric].scale if metric in BY_NAME else 1
    return len(values), values.mean() / scale, values.min() / scale, values.max() / scale


class Device(NamedTuple):
    """A GPU or MIG instance, installed from `start` to `end`."""

    labels: dict  # with uuid, host, gpu, model and cluster
    start: int
    end: int
    parent: str | None = None
    fraction: float = 1  # of a whole GPU


class Attempt(NamedTuple):
    labels: dict  # with job, user and account
    start: int
    end: int
    shares: dict  # by UUID


class SiteReference(Reference):
    """Queries, jobs' figures and usage as the manual defines them, by counting every second."""

    def __init__(self, start, end):
        super().__init__(start, end)
        self.devices, self.attempts, self.outages = {}, [], []

    def during(self, start, end):
        inside = np.zeros(self.length, bool)
        inside[max(0, start - self.start) : max(0, end - self.start)] = True
        return inside

    @cache  # noqa: B019
    def values(self, uuid, metric):
        return self.seconds(uuid, metric) / BY_NAME[metric].scale

    @cache  # noqa: B019
    def _claimed(self, uuid):
        return sum(a.shares.get(uuid, 0) * self.during(a.start, a.end) for a in self.attempts)

    def share(self, attempt, uuid):
        """Its part of a device in each second. Parts that sum to over 1 are scaled down."""
        claimed = attempt.shares[uuid] * self.during(attempt.start, attempt.end)
        return claimed / np.maximum(1, self._claimed(uuid))

    def query(self, metric, kind, by, start, end):
        """{group: (seconds, mean, min, max)}, for the groups that have data."""
        parts = defaultdict(list)
        for uuid, device in self.devices.items():
            if (kind == "mig") != bool(device.parent):
                continue
            values = self.values(uuid, metric)
            left = counts = self.during(start, end) * ~np.isnan(values) * 1.0
            for attempt in self.attempts:
                if uuid in attempt.shares:
                    labels, share = device.labels | attempt.labels, self.share(attempt, uuid)
                    parts[tuple(map(labels.get, by))].append((values, counts * share))
                    left = left - counts * share
            parts[tuple(map(device.labels.get, by))].append((values, left))
        answer = {}
        for group, pairs in parts.items():
            values, weights = map(np.concatenate, zip(*pairs, strict=True))
            values, weights = values[weights > 1e-6], weights[weights > 1e-6]
            if len(values):
                mean = np.average(values, weights=weights)
                answer[group] = weights.sum(), mean, values.min(), values.max()
        return answer

    def job(self, attempt, start=0, end=2**62, only=None):
        """Its GPU-hours and energy within a range, on all its devices or on `only` one."""
        has_sm = any(not np.isnan(self.values(u, "sm_active")).all() for u in attempt.shares)
        basis, sums = "sm_active" if has_sm else "gpu_util", Counter()
        for uuid in [only] if only else attempt.shares:
            device = self.devices[uuid]
            held = self.share(attempt, uuid) * self.during(start, end) * device.fraction
            activity = self.values(uuid, basis) / 100
            sums["allocated"] += held.sum() / 3600
            sums["active"] += np.nansum(held * activity) / 3600
            sums["idle"] += np.nansum(held * (1 - activity)) / 3600
            sums["unobserved"] += held[np.isnan(activity)].sum() / 3600
            sums["energy_kwh"] += (
                np.nansum(held * self.values(device.parent or uuid, "power")) / 3.6e6
            )
        return basis, sums

    def peak(self, attempt, metric):
        during = self.during(attempt.start, attempt.end)
        values = np.concatenate([self.values(uuid, metric)[during] for uuid in attempt.shares])
        return None if np.isnan(values).all() else np.nanmax(values)

    def usage(self, by, start, end):
        """{group: figures}. Time in no job has a GPU's labels, and none of a job's."""
        rows = defaultdict(Counter)
        for uuid, gpu in self.devices.items():
            if gpu.parent:
                continue
            free = self.during(max(start, gpu.start), min(end, gpu.end)) * 1.0
            for part, device in self.devices.items():
                for attempt in self.attempts if uuid in (part, device.parent) else ():
                    if part in attempt.shares:
                        group = tuple(map((gpu.labels | attempt.labels).get, by))
                        rows[group].update(self.job(attempt, start, end, part)[1])
                        free -= (
                            self.share(attempt, part) * device.fraction * self.during(start, end)
                        )
            power, row = self.values(uuid, "power"), rows[tuple(map(gpu.labels.get, by))]
            down = np.zeros(self.length, bool)
            for host, *times in self.outages:
                down |= self.during(*times) & (host == gpu.labels["host"])
            row["unavailable"] += free[down].sum() / 3600
            row["unallocated"] += free[~down & ~np.isnan(power)].sum() / 3600
            row["unobserved"] += free[~down & np.isnan(power)].sum() / 3600
            row["energy_kwh"] += np.nansum(free * power) / 3.6e6
        for row in rows.values():
            row["installed"] = sum(row[name] for name in USAGE_PARTS)
        return {group: row for group, row in rows.items() if row["installed"] > 1e-9}

"""The data model in plain numpy: one value for each second, and no tiers."""

from collections import defaultdict

import numpy as np

from fastcol.metrics import BY_NAME, Kind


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

"""Which custom metrics there is room for. One too many would get a whole batch refused."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping

from fastcol import limits
from fastcol.sources.exporters.naming import MEMORY_PARTS, Refusal


class CardinalityLimiter:
    """`registered` gives the host that first sent each custom metric."""

    def __init__(self, registered: Callable[[], Mapping[str, str]] = dict) -> None:
        self._registered = registered
        self._lock = threading.Lock()
        self._names: set[str] | None = None
        self._counts: Counter[str] = Counter()

    def forget(self) -> None:
        with self._lock:
            self._names = None

    def take(self, name: str, host: str) -> None:
        with self._lock:
            if self._names is None:
                hosts = self._registered()
                self._names, self._counts = set(hosts), Counter(hosts.values())
            if name in self._names or name in MEMORY_PARTS:
                return
            if len(self._names) >= limits.CUSTOM_METRICS:
                raise Refusal(f"it is over the limit of {limits.CUSTOM_METRICS} custom metrics")
            if self._counts[host] >= (most := limits.CUSTOM_METRICS_OF_HOST):
                raise Refusal(f"it is over the limit of {most} new custom metrics from a host")
            self._names.add(name)
            self._counts[host] += 1

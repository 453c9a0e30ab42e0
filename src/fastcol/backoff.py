"""Pauses between retries. The caller does the waiting, so this serves threads and loops alike."""

import random

# Not the module's generator: a training program's seeded numbers must stay as they are,
# and forked workers must not all draw the same pauses.
_RANDOM = random.SystemRandom()


def jittered(seconds: float, low: float = 0.5, high: float = 1.5) -> float:
    return seconds * _RANDOM.uniform(low, high)


class Backoff:
    """`next` gives seconds that double from `first_s` up to `max_s`, each multiplied by a random
    factor in the range `jitter`. `base_s` is the next pause before that factor."""

    def __init__(
        self,
        first_s: float,
        max_s: float,
        jitter: tuple[float, float] = (1, 1),
        rng: random.Random = _RANDOM,
    ) -> None:
        self.base_s = self._first_s = first_s
        self._max_s, self._jitter, self._rng = max_s, jitter, rng

    def __next__(self) -> float:
        pause_s = self.base_s * self._rng.uniform(*self._jitter)
        self.base_s = min(2 * self.base_s, self._max_s)
        return pause_s

    def reset(self) -> None:
        self.base_s = self._first_s

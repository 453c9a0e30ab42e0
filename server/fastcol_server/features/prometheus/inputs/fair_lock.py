"""A lock that long work can share, so that one large request does not hold up all other senders."""

import threading
import time

SLICE_S = 0.05


class FairLock:
    def __init__(self) -> None:
        self._lock, self._next = threading.Lock(), threading.Lock()
        self._since = 0.0

    def __enter__(self) -> None:
        # Whoever waits holds `_next`, so the one that gives way cannot take the lock straight back.
        with self._next:
            self._lock.acquire()
        self._since = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def give_way(self) -> None:
        """For the holder, where the state that the lock guards is whole."""
        if self._next.locked() and time.monotonic() - self._since > SLICE_S:
            self.__exit__()
            self.__enter__()

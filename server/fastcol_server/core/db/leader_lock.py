"""The right to do what only one server of a catalog may."""


class LeaderLock:
    """A catalog in a file has one server, which always leads. One thread at a time may use it."""

    def try_acquire(self) -> bool:
        """Whether this process leads. Ask every second or so: a silent holder loses the lead.

        It never waits for another holder, and a lead that was lost gives False at least once.
        """
        return True

    def release(self) -> None:
        pass

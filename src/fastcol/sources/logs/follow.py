"""Reads the lines that are added to a log, in bounded memory."""

import errno
import os
import stat

CHUNK_BYTES = 64 << 10
LINE_BYTES = 64 << 10
READING = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


class Tail:
    """An open file, which it closes. A line over the limit is dropped."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.is_regular = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self.offset = 0
        self._begun: bytes | None = b""  # None within a line that is being dropped

    def close(self) -> None:
        os.close(self.descriptor)

    def skip_to(self, offset: int) -> None:
        self.offset = offset
        is_line_start = not offset or os.pread(self.descriptor, 1, offset - 1) == b"\n"
        self._begun = b"" if is_line_start else None

    def read(self) -> list[bytes] | None:
        """The whole lines of the next chunk, or None if there is no more for now."""
        if self.is_regular:
            data = os.pread(self.descriptor, CHUNK_BYTES, self.offset)
            if not data and os.fstat(self.descriptor).st_size < self.offset:  # it was cut
                self.skip_to(0)
                return []
        else:
            try:
                data = os.read(self.descriptor, CHUNK_BYTES)
            except BlockingIOError:
                return None
            except BrokenPipeError:  # the kernel has overwritten what was next
                return []
        if not data:
            return None
        self.offset += len(data)
        first, *lines = data.split(b"\n")
        is_kept = self._begun is not None and len(self._begun) + len(first) <= LINE_BYTES
        begun = (self._begun or b"") + first if is_kept else None
        if not lines:
            self._begun = begun
            return []
        self._begun = lines.pop()
        return lines if begun is None else [begun, *lines]


class Follower:
    """Follows a name across rotation. Of a file that is there at first, only new lines are read."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.tail: Tail | None = None
        self.problem: OSError | None = None
        self._former: Tail | None = None
        self._open()
        if self.tail and self.tail.is_regular:
            self.tail.skip_to(os.fstat(self.tail.descriptor).st_size)

    def close(self) -> None:
        for tail in filter(None, (self._former, self.tail)):
            tail.close()
        self._former = self.tail = None

    def read(self) -> list[bytes] | None:
        """As `Tail.read`."""
        try:
            # Its writer goes on with the renamed file until it is told of the rotation.
            for tail in filter(None, (self._former, self.tail)):
                if (lines := tail.read()) is not None:
                    return lines
        except OSError as error:
            self.problem = error
            return None
        return [] if self._is_replaced() and self._open() else None

    def _is_replaced(self) -> bool:
        try:
            named = os.stat(self.path)
            return not self.tail or not os.path.samestat(named, os.fstat(self.tail.descriptor))
        except OSError:
            return False

    def _open(self) -> bool:
        try:
            if os.path.isdir(self.path):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            opened = Tail(os.open(self.path, READING))
        except OSError as error:
            self.problem = error
            return False
        if self._former:
            self._former.close()
        self._former, self.tail, self.problem = self.tail, opened, None
        return True

"""Bounded reads of the host's files, and listings kept until the kernel tells of a change."""

import contextlib
import ctypes
import errno
import itertools
import os
import struct

from fastcol import limits

READ_BYTES = 64 << 10
ENTRIES_MAX = 4096
WATCHES_MAX = 4096

# inotify's masks
MODIFIED = 0x2
_APPEARED = 0x80 | 0x100
LISTED = _APPEARED | 0x40 | 0x200 | 0x400 | 0x800
WRITTEN = LISTED | 0x8
_ONCE = 0x80000000 | 0x20000000  # one-shot, and added to the mask that the inode has
_EVENT = struct.Struct("iIII")
_OVERFLOW = -1


def read(path: str, size: int = READ_BYTES) -> bytes | None:
    """None if it cannot be read. A FIFO in a file's place does not block."""
    try:
        return read_or_raise(path, size)
    except OSError:
        return None


def read_or_raise(path: str, size: int = READ_BYTES) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


def text(raw: bytes) -> str:
    """Users' bytes as text that the server will take."""
    decoded = raw[: 4 * limits.NAME_CHARS].decode(errors="replace")[: limits.NAME_CHARS]
    if decoded.isprintable():
        return decoded
    return "".join(letter if letter.isprintable() else " " for letter in decoded)


def read_text(path: str) -> str:
    """A file of one short line, as in /sys; empty if it cannot be read."""
    return text((read(path, 1024) or b"").strip())


def names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def number(raw: str | bytes | None) -> int | None:
    digits = (raw or "").strip()
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= 20 else None


def entries(folder: str, folders: bool) -> dict[str, int]:
    """The inode of each folder in it, or else of each other entry."""
    found = {}
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        for entry in itertools.islice(listing, ENTRIES_MAX):
            if entry.is_dir(follow_symlinks=False) == folders:
                found[entry.name] = entry.inode()
    return found


class Watcher:
    """Each watch fires once, so a busy file wakes its reader no more often than it is read."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self.descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self.changes = 0  # grows whenever something may have changed
        self.is_blind = False  # a change may pass unseen, so the reader must poll
        self._watches: dict[str, int] = {}
        self._listings: dict[str, dict[str, int]] = {}

    def listing(self, folder: str, folders: bool = True, mask: int = LISTED) -> dict[str, int]:
        """As `entries`. It is the same object for as long as nothing has changed."""
        former = self._listings.get(folder)
        if not self.is_stale(folder, mask) and former is not None:
            return former
        current = self._listings[folder] = entries(folder, folders)
        if folders:
            for name, _ in (former or {}).items() - current.items():
                self._forget(f"{folder}/{name}")
        return current

    def is_stale(self, path: str, mask: int) -> bool:
        """Whether to read it again. If it is missing, its nearest ancestor is watched."""
        if path in self._watches:
            return False
        target = path
        while self.descriptor >= 0 and len(self._watches) < WATCHES_MAX:
            mask = ctypes.c_int32(mask | _ONCE).value
            watch = self._libc.inotify_add_watch(self.descriptor, os.fsencode(target), mask)
            if watch >= 0:
                self._watches[path] = watch
                return True
            if ctypes.get_errno() == errno.EACCES:
                return True
            if ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR) or target == "/":
                break
            target, mask = os.path.dirname(target) or "/", _APPEARED
        self.is_blind = True
        return True

    def poll(self) -> None:
        """Take in what the kernel has told."""
        if self.is_blind:
            self.is_blind = False
            self.changes += 1
        fired = set()
        with contextlib.suppress(OSError):
            while data := os.read(self.descriptor, 4096):
                at = 0
                while at < len(data):
                    watch, _, _, name_size = _EVENT.unpack_from(data, at)
                    fired.add(watch)
                    at += _EVENT.size + name_size
        if fired:
            self.changes += 1
            kept = {path: watch for path, watch in self._watches.items() if watch not in fired}
            self._watches = {} if _OVERFLOW in fired else kept

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)

    def _forget(self, folder: str) -> None:
        """A control group's removal does not always reach the watches within it."""
        inside = folder + "/"
        for path in [path for path in self._listings if (path + "/").startswith(inside)]:
            del self._listings[path]
        for path in [path for path in self._watches if (path + "/").startswith(inside)]:
            self._libc.inotify_rm_watch(self.descriptor, self._watches.pop(path))

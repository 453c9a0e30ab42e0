"""Makes what was written durable."""

import os


def sync_path(path: str | os.PathLike[str]) -> None:
    """A file's bytes, or the names in a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

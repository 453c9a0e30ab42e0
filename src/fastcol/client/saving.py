"""Writes a download so that a failure leaves no half of a file, and spoils no older one."""

import os
from collections.abc import Iterable
from pathlib import Path

from fastcol.errors import BadInput


def format_of(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) in (".gz", ".bz2", ".xz", ".zst", ".zip"):
        raise BadInput(f"an export is not packed as {suffix}: name a .csv, or a .parquet for less")
    return "parquet" if suffix in (".parquet", ".pq") else "csv"


def save(pieces: Iterable[bytes], path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser()
    in_place = target.exists() and not target.is_file()  # a pipe or a device must stay one
    target = target if in_place else target.resolve()
    draft = target if in_place else target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        file = draft.open("wb")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            if not in_place and target.exists():
                draft.chmod(target.stat().st_mode)
            file.writelines(pieces)
        if not in_place:
            draft.replace(target)
    finally:
        if not in_place:
            draft.unlink(missing_ok=True)

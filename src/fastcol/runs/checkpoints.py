"""Artefacts that could not be uploaded: a copy of each waits, whole and durable, for `sync`."""

import json
import os
import shutil
import time
from pathlib import Path

from fastcol.client import artefacts
from fastcol.client.http import Remote
from fastcol.errors import BadInput, Unavailable
from fastcol.runs import spool
from fastcol.runs.settings import post

SUFFIX = ".artefact"


def keep(folder: Path, greeting: bytes, path: Path, name: str, step: int | None) -> None:
    """A copy, not a link: the program may write its next checkpoint over this one."""
    draft = folder / f"{time.time_ns()}-{os.urandom(4).hex()}.draft"
    if path.is_dir() and folder.resolve().is_relative_to(path.resolve()):
        raise BadInput(f"{path} cannot wait in {folder}, which lies inside it")
    try:
        spool.make_folder(folder)
        draft.mkdir()
        if path.is_dir():
            shutil.copytree(path, draft / "content")
        else:
            shutil.copy(path, draft / "content")
        (draft / "greeting").write_bytes(greeting)
        (draft / "about.json").write_text(json.dumps({"name": name, "step": step}))
        for part in (*draft.rglob("*"), draft):
            _sync(part)
        draft.rename(draft.with_suffix(SUFFIX))
        for above in (folder, folder.parent):
            _sync(above)
    except BaseException as error:
        shutil.rmtree(draft, ignore_errors=True)
        if not isinstance(error, OSError):
            raise
        raise Unavailable(
            f"{path} is not saved: it is not on the server, and a copy in {folder} failed: {error}"
        ) from None


def send(remote: Remote, run: str, kept: Path) -> None:
    """Removes the copy once the server has it."""
    try:
        about = json.loads((kept / "about.json").read_bytes())
        name, step = about["name"], about["step"]
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{kept / 'about.json'} is damaged") from None
    if not post(remote, [(kept / "greeting").read_bytes()]):
        raise BadInput(f"its run has been deleted; remove {kept} if you need it no more")
    artefacts.upload(remote, run, kept / "content", name, step)
    # Half of a folder must never pass for the artefact.
    shutil.rmtree(kept.rename(kept.with_suffix(".sent")), ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

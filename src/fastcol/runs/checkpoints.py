"""Artefacts that could not be uploaded: a copy of each waits, whole and durable, to be sent."""

import json
import os
import re
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from fastcol.client import artefacts
from fastcol.client.http import TIMEOUT_S, Denied, Remote
from fastcol.disk import sync_path
from fastcol.errors import BadInput, Unavailable
from fastcol.runs import spool, uploader
from fastcol.runs.settings import Settings, post

SUFFIX = ".artefact"
LEFTOVER_AFTER_S = 86_400


def keep(folder: Path, greeting: bytes, path: Path, name: str, step: int | None) -> Path:
    """A copy, not a link: the program may write its next checkpoint over this one."""
    draft = folder / f"{time.time_ns()}-{os.urandom(4).hex()}.draft"
    about = {"name": name, "step": step, "saved": time.time()}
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
        (draft / "about.json").write_text(json.dumps(about))
        for part in (*draft.rglob("*"), draft):
            sync_path(part)
        kept = draft.rename(draft.with_suffix(SUFFIX))
        for above in (folder, folder.parent):
            sync_path(above)
    except BaseException as error:
        shutil.rmtree(draft, ignore_errors=True)
        if not isinstance(error, OSError):
            raise
        raise Unavailable(
            f"{path} is not saved: it is not on the server, and a copy in {folder} failed: {error}"
        ) from None
    return kept


def send(remote: Remote, run: str, kept: Path, retry_s: float = artefacts.RETRY_S) -> None:
    """Removes the copy once the server has it. Its worker and `sync` may both be sending it."""
    try:
        name, step, saved = _description(kept / "about.json")
        if not post(remote, [(kept / "greeting").read_bytes()]):
            raise BadInput(f"its run has been deleted; remove {kept} if you need it no more")
        late = {"key": kept.stem, "saved": saved}
        artefacts.upload(remote, run, kept / "content", name, step, retry_s, late)
        # Half of a folder must never pass for the artefact.
        shutil.rmtree(kept.rename(kept.with_suffix(".sent")), ignore_errors=True)
    except (BadInput, OSError):
        if kept.exists():
            raise


def _description(path: Path) -> tuple[str, int | None, float]:
    try:
        about = json.loads(path.read_bytes())
        return about["name"], about["step"], about["saved"]
    except (ValueError, KeyError, TypeError):
        raise BadInput(f"{path} is damaged") from None


def remove_leftovers(runs_folder: Path) -> None:
    """What a kill has left of copies that were being made or removed."""
    for path in runs_folder.glob("*/*"):
        with suppress(OSError):
            is_ours = re.fullmatch(r"[0-9]{19,}-[0-9a-f]{8}\.(draft|sent)", path.name)
            if is_ours and time.time() - path.stat().st_mtime > LEFTOVER_AFTER_S:
                shutil.rmtree(path)


class Backlog:
    """Sends a running worker's copies, oldest first, once the server is back."""

    def __init__(
        self, settings: Settings, run: str, offline: bool, warn: Callable[[str, str], None]
    ) -> None:
        self._settings, self._run, self._warn = settings, run, warn
        self._kept: list[Path] = []
        self._unsent: deque[Path] = deque()
        self._send_now, self._is_last = threading.Event(), False
        self._thread = threading.Thread(target=self._keep_sending, name="fastcol", daemon=True)
        if not offline:
            with suppress(RuntimeError):  # the interpreter is shutting down
                self._thread.start()

    def add(self, kept: Path) -> None:
        self._kept.append(kept)
        self._unsent.append(kept)
        self._send_now.set()

    def finish(self, seconds: float) -> bool:
        """Whether the server has them all."""
        self._is_last = True
        self._send_now.set()
        if self._thread.is_alive():
            self._thread.join(max(0, seconds))
        if left := [kept for kept in self._kept if kept.exists()]:
            self._warn("sync", f"some of it waits in {left[0].parent} for `fastcol sync`")
        return not left

    def _keep_sending(self) -> None:
        backoff, is_last = uploader.new_backoff(), False
        while not is_last:
            self._send_now.wait(next(backoff) if self._unsent else None)
            self._send_now.clear()
            is_last = self._is_last
            with suppress(Unavailable, Denied):
                while self._unsent:
                    self._send(self._unsent[0])
                    self._unsent.popleft()
                    backoff.reset()

    def _send(self, kept: Path) -> None:
        try:
            send(self._settings.remote(TIMEOUT_S), self._run, kept, 0)
        except Denied:
            raise
        except (BadInput, OSError) as error:
            self._warn(kept.name, f"{kept} is not sent, and waits for `fastcol sync`: {error}")

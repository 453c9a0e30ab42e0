"""Takes a server's options into the list of cold days, where readers find them."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

from fastcol.errors import BadInput
from fastcol_server.core.storage.embedded.cold.manifest import Manifest, ManifestFile, new_tag
from fastcol_server.core.storage.embedded.cold.timeouts import TimeoutRunner

log = logging.getLogger(__name__)


def settle(folder: Path, place: Path | None, kept_s: int | None, default_s: int) -> Manifest | None:
    """What is not given stays as it was. The place is looked at only if it is a new one, so that
    a server starts while it is away."""
    file = ManifestFile(folder)
    before = ledger = file.read()
    if ledger is None:
        if place is None:
            return None
        ledger = Manifest("", default_s, new_tag())
    if place and str(place) != ledger.place:
        try:
            ledger = TimeoutRunner().call(partial(_moved, folder, ledger, place))
        except OSError as error:
            raise BadInput(f"--cold {place} cannot be used: {error.strerror or error}") from None
    home = f"{folder.resolve()} {folder.stat().st_ino}"
    if ledger.home and ledger.home != home:
        # The original may still be in use, so its files are read and never removed.
        ledger = replace(ledger, tag=new_tag(), has_folder=False, unused={})
    ledger = replace(ledger, home=home, kept_s=kept_s or ledger.kept_s)
    if ledger != before:
        try:
            file.save(ledger)
        except OSError as error:  # on a full disk the server must still start, and answer
            log.error("the options for the cold tier stay as they were: %s", error)
            return before
    return ledger


def _moved(folder: Path, ledger: Manifest, place: Path) -> Manifest:
    if not place.is_dir():
        raise OSError("it is not a folder; make it, or mount it")
    if place.stat().st_dev == folder.stat().st_dev:
        log.warning("--cold %s is on the data folder's own disk; should it be mounted?", place)
    for day in ledger.days.values():
        if not (place / day.name).is_file() or (place / day.name).stat().st_size != day.size:
            old = (folder / ledger.place / day.name).parent
            raise OSError(f"it lacks {day.name}, or part of it; first move or copy {old} into it")
    if not (place / ledger.tag).is_dir():
        (place / ledger.tag).mkdir(0o700)
    return replace(ledger, place=str(place), has_folder=True)

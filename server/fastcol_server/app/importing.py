"""The command's former place."""

from fastcol_server.core.cli.importing import configure, run
from fastcol_server.core.importer.reader import Evidence, Input, Reader
from fastcol_server.features.prometheus import backfill

__all__ = ["configure", "run"]


def _read(source: Input) -> None:
    source.summary = backfill.run(source.path, source.args, source.options, source.send)


if not hasattr(backfill, "READERS"):
    backfill.READERS = [
        Reader("Prometheus's API", lambda one: one.is_url, _read, Evidence.URL, backfill.configure)
    ]

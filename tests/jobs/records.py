"""Reads job records with no store behind them."""

from datetime import UTC, datetime
from tempfile import TemporaryFile

from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import open_text
from fastcol_server.features.jobs.readers.reading import JobFile, find_jobs

T0 = 1_741_946_400  # 2025-03-14T10:00:00Z
NOW = T0 + 30 * 86_400


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def read_path(path, **given):
    """The jobs and the summary, or None if the file is not one of jobs."""
    options = Options(**{"zone": UTC, "now": NOW, **given})
    with open_text(str(path)) as file:
        table = find_jobs(file, options)
        if not table:
            return None
        with TemporaryFile() as spool:
            read = JobFile(table, options, spool)
            return list(read.jobs()), read.summary


def read_text(folder, content, **given):
    if isinstance(content, list):
        content = "\n".join(content) + "\n"
    path = folder / "jobs.txt"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_path(path, **given)

"""The jobs' formats for `fastcol import`, in the order in which they are tried."""

from tempfile import TemporaryFile

from fastcol.errors import BadInput
from fastcol.wire.records import Source
from fastcol_server.core.importer.reader import ENDS_EARLY, Evidence, Input, Reader
from fastcol_server.features.jobs.readers import inventory
from fastcol_server.features.jobs.readers.columns import Columns
from fastcol_server.features.jobs.readers.reading import JobFile, find_jobs, job_batches


def _read_jobs(source: Input) -> None:
    table = find_jobs(source.file, source.options)
    assert table
    with TemporaryFile() as spool:
        read = JobFile(table, source.options, spool)
        source.summary = summary = read.summary
        if source.file.ends_early:
            summary.note(ENDS_EARLY)
        if not read.count:
            raise BadInput("; ".join(["the file lists no jobs", *summary.notes]))
        for batch in job_batches("import", Source.FILE, read.jobs(source.progress)):
            source.send(batch)


JOB_RECORDS = Reader(
    "job records",
    lambda source: find_jobs(source.file, source.options),
    _read_jobs,
    Evidence.COMMON_WORDS,
    knows_columns=lambda names: Columns(names).places,
)
READERS = (inventory.READER, JOB_RECORDS)

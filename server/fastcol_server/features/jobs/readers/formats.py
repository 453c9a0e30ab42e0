"""The jobs' formats for `fastcol import`, in the order in which they are tried."""

from tempfile import TemporaryFile

from fastcol.errors import BadInput
from fastcol.wire.records import Source
from fastcol_server.core.importer.reader import Evidence, Input, Reader
from fastcol_server.features.jobs.readers import inventory
from fastcol_server.features.jobs.readers.columns import Columns
from fastcol_server.features.jobs.readers.reading import JobFile, find_jobs, job_batches


def _read_jobs(source: Input) -> None:
    table = find_jobs(source.file, source.options)
    assert table
    with TemporaryFile() as spool:
        read = JobFile(table, source.options, spool)
        source.summary = read.summary
        if not read.count:
            notes = [*read.summary.notes, *source.file.notes]
            raise BadInput("; ".join(["the file lists no jobs", *notes]))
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

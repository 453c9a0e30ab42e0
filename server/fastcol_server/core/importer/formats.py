"""Chooses the reader of an input, among the features' and the core's own."""

from fastcol_server.core.importer import kernel
from fastcol_server.core.importer.files import gpulog
from fastcol_server.core.importer.reader import Input, Reader
from fastcol_server.core.util.feature import Features


def all_readers(features: Features) -> list[Reader]:
    """In the order in which they are tried."""
    readers = [reader for some in features.load("readers") for reader in some]
    return sorted([*readers, kernel.READER, gpulog.READER], key=lambda reader: reader.evidence)


def read_input(source: Input, readers: list[Reader]) -> None:
    reader = next(one for one in readers if one.recognises(source))
    source.summary.format = reader.format
    reader.read(source)
    for note in () if source.is_url else source.file.notes:
        source.summary.note(note)

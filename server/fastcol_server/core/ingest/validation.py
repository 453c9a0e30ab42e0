"""Checks a decoded batch whole, before any of it is stored."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

from msgspec import defstruct
from msgspec.structs import astuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import FIRST_OPTIONAL_TYPE, RECORD_TYPES, Entity, Record, Source, Status
from fastcol_server.core.ingest._tables import Tables
from fastcol_server.core.ingest.binding import Binding
from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.util.fields import check_choice, check_identifier, convert

T = TypeVar("T")
R = TypeVar("R", bound=Record)

_SOURCES = {source.name.lower(): source for source in Source}
_FIELD_NAMES = {number: cast(Any, kind)._fields for kind, number in RECORD_TYPES.items()}


def wire_parser(kind: type[T], what: str = "", /, **types: object) -> Callable[[Any], T]:
    """Gives the function that makes the wire tuple `kind` of an array, holding the fields that are
    named to these types. Fields that a later release adds at the end are ignored."""
    fields = [(name, types.pop(name, Any)) for name in cast(Any, kind)._fields]
    assert not types
    struct = defstruct(kind.__name__, fields, array_like=True)
    return lambda values: kind(*astuple(convert(values, struct, what)))


class RecordHandler(Generic[R]):
    """Takes one type of record. All of a batch's records are validated before any is applied."""

    record: type[R]

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    def parse(self, values: list[Any], batch: "CheckedBatch") -> R:
        """Checks one record's fields against their limits."""
        raise NotImplementedError

    def validate(self, records: list[R], batch: "CheckedBatch") -> None:
        """Checks that there is room, and that `batch.binding`, if any, allows them."""

    def apply(self, records: list[R], batch: "CheckedBatch", now: int) -> None:
        """Writes to the catalog, in the transaction that commits before the journal."""


Handlers = dict[int, RecordHandler[Any]]  # by wire type, in the order in which they are applied


class CheckedBatch:
    binding: Binding | None = None  # where the sender's token is bound to hosts
    status: Status | None = None
    skipped = 0  # optional records of unknown types

    def __init__(self, message: Any, now: int) -> None:
        """Checks who sent it. `parse` does the rest."""
        if type(message) is not list or len(message) < 3:
            raise BadInput("a batch must be the array [host, source, records]")
        self.host = check_identifier(message[0], "the host")
        self.source_name: str = check_choice(message[1], _SOURCES, "the source")
        self.source = _SOURCES[self.source_name]
        self.now = now  # no record may lie far ahead of it
        self.tables = Tables(now)  # samples and rollups
        self.records: dict[int, list[Any]] = {}  # the others, by wire type
        self.named: list[tuple[str, Entity]] = []  # the entities that applying it may create
        self._unparsed = message[2]

    def parse(self, handlers: Handlers) -> None:
        if type(self._unparsed) is not list or len(self._unparsed) > limits.RECORDS_IN_BATCH:
            raise BadInput(f"records must be an array of up to {limits.RECORDS_IN_BATCH}")
        take_table = self.tables.take
        for place, record in enumerate(self._unparsed):
            try:
                if not take_table(record):
                    self._parse(record, handlers)
            except BadInput as error:
                raise BadInput(f"record {place}: {error}") from None

    def _parse(self, record: Any, handlers: Handlers) -> None:
        if type(record) is not list or not record or type(number := record[0]) is not int:
            raise BadInput("it must be an array that starts with its type, an integer")
        if len(record) <= len(names := _FIELD_NAMES.get(number, ())):
            raise BadInput(f"it must be the array [{number}, {', '.join(names)}]")
        if number in handlers:
            self.records.setdefault(number, []).append(handlers[number].parse(record[1:], self))
        elif number >= FIRST_OPTIONAL_TYPE:
            self.skipped += 1
        else:
            raise BadInput(f"type {number} is unknown and not optional: upgrade the server")

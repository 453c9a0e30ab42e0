"""Each format of GPU log as headers and rows of cells."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile

from fastcol.errors import BadInput
from fastcol_server.core.importer.files import delimited, units
from fastcol_server.core.importer.files.columns import RECORD_COMMAND, header_score, meanings_of
from fastcol_server.core.importer.files.delimited import (
    Dialect,
    Header,
    Row,
)
from fastcol_server.core.importer.files.stamps import parse_stamp
from fastcol_server.core.importer.files.text import TextFile
from fastcol_server.core.util.text import quote

_DIGIT_FIRST = re.compile(r"\s*\d").match
_DCGMI_ENTITY = re.compile(r"(?:^|\s)(GPU|GPU-I|GPU-CI|vGPU|Switch|Link|CPU|Core|CX) +(\d+)\s")
_SMI_DMON_HEADER = re.compile(r'#\s*(?:(?:Date|Time)[\s,;"]+)*[\s,;"]*gpu[\s,;"]+[a-z]')
_DCGMI_HEADER = re.compile(r'#[\s,;"]*(?:Entity|GPU)[\s,;"]+[A-Z][A-Z0-9]{2}')
# What people mistake for a log.
_REFUSED = {
    r"^\W*\| NVIDIA-SMI \d": (
        f"this is nvidia-smi's ASCII table, not CSV. Record with `{RECORD_COMMAND}`"
    ),
    r"=+NVSMI LOG=+|<nvidia_smi_log>": (
        f"this is the report of `nvidia-smi -q`, not CSV. Record with `{RECORD_COMMAND}`"
    ),
    r"#.*\bgpu\W+pid\W+type\b": (
        "this is `nvidia-smi pmon`, which lists processes. Record with `nvidia-smi dmon -o DT`"
    ),
    r"^# (?:HELP|TYPE) \w+ |^\w+\{\w+=\".*\} \S": (
        "this is a Prometheus scrape, not a log. Export the series as CSV, with the columns"
        " timestamp, metric_name, value and uuid"
    ),
    r'^(?:\[?\s*\{\s*(?:"|$)|\[$)': "this is JSON, not CSV. Save it as CSV with a header row",
    r"^NVIDIA-SMI has failed|^Failed to initialize NVML|^Field \".*\" is not a valid field": (
        "the file holds an error message of nvidia-smi, and no readings"
    ),
}


class Table:
    """Iterating reads the file from the top. A header holds until the next one."""

    format = "CSV"
    to_record_times = "put timestamp in --query-gpu"
    separator = " "
    repeats_header = False  # whether the tool does so by design

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Header | Row]:
        raise NotImplementedError


class DelimitedTable(Table):
    def __init__(self, file: TextFile, columns: Sequence[str] | None) -> None:
        super().__init__(file)
        found = delimited.find_header(file.head, header_score)
        between_words = found and found.dialect.separator in " |"
        for pattern, message in _REFUSED.items() if between_words or not found else ():
            if any(re.search(pattern, text) for _, text in file.head):
                raise BadInput(message)
        # A line of prose may have a word such as `power` in it.
        if found and (not between_words or found.points * 2 >= len(found.header.names)):
            self._dialect, self._own = found.dialect, found.header
            self._header = self._own
            if columns and _refines(self._own.names, columns):
                self._header = Header(self._own.line, tuple(columns))
            elif columns:
                self.notes.append("the file has a header of its own, so --columns is not used")
        else:
            if not columns:
                raise BadInput(_no_header(file))
            self._dialect = max(
                delimited.DIALECTS,
                key=lambda one: delimited.rows_of_width(one, file.head, len(columns)),
            )
            self._header = self._own = Header(0, tuple(columns))
        self.separator = self._dialect.separator

    def __iter__(self) -> Iterator[Header | Row]:
        rows = self._dialect.rows(self.file.lines())
        if self._header.line:
            # Lines above the header that have its shape are the end of an earlier run.
            above = [line for line in self.file.head if line[0] < self._header.line]
            yield Header(0, ())
            yield from (row for row in self._dialect.rows(above) if _is_like(row, self._header))
            rows = dropwhile(lambda row: row[0] <= self._header.line, rows)
        header: Header | None = self._header
        for row in rows:
            line, cells = row
            is_data = any(map(_DIGIT_FIRST, cells))
            if header and not is_data and any(units.squeeze(c) in units.KNOWN for c in cells):
                yield _with_units(header, cells)
                header = None
                continue
            if header:
                yield header
                header = None
            if is_data or header_score(cells) < min(2, len(self._header.names)):
                yield row
            else:
                header = Header(line, tuple(cells))
                if header.names == self._own.names:
                    header = Header(line, self._header.names)
        if header:
            yield header


def _is_like(row: Row, header: Header) -> bool:
    return len(row[1]) == len(header.names) and bool(_DIGIT_FIRST(row[1][0]))


def _with_units(header: Header, cells: Sequence[str]) -> Header:
    """A row of units under the names says what brackets after them would."""
    names = [
        f"{name} [{unit.strip(' []()')}]" if units.squeeze(unit) in units.KNOWN else name
        for name, unit in zip(header.names, cells, strict=False)
    ]
    return Header(header.line, (*names, *header.names[len(names) :]))


def _refines(own: Sequence[str], given: Sequence[str]) -> bool:
    """Whether `given` is meant for this header: it keeps each known column, or drops it."""
    return len(own) == len(given) and all(
        not old or not new or (old.role, old.metric) == (new.role, new.metric)
        for old, new in zip(meanings_of(own), meanings_of(given), strict=True)
    )


def _no_header(file: TextFile) -> str:
    first = file.head[0][1].strip()
    cells = max((Dialect(mark).split(first) for mark in ",;\t"), key=len)
    if len(set(re.findall(r"(?i)gpu[ _]?(\d+)", first))) > 1:
        return (
            "the file has columns for each GPU. Save it with a row for each GPU and time, and a"
            " column named gpu"
        )
    if not any(map(_DIGIT_FIRST, cells)):
        return (
            f"no header names a GPU metric; the first line is {quote(first)}. Name the columns in"
            " order with --columns, such as --columns timestamp,gpu,gpu_util,power"
        )
    stamped = any(parse_stamp(cell) or re.match(r"\s*1\d{9}", cell) for cell in cells)
    count = f"{len(cells)} columns" if len(cells) > 1 else "column"
    if stamped:
        return (
            f"the file has no header. Name its {count} in order with --columns, as in the"
            f" --query-gpu list that wrote it (timestamp,utilization.gpu,...): {quote(first)}"
        )
    return (
        f"the file has no header and no timestamp. Name its {count} with --columns (such as"
        f" power.draw) and give --start TIME and --interval DURATION: {quote(first)}"
    )


class DmonTable(Table):
    """Columns between spaces, under a line of names and a line of units.

    What stands before the columns is a time from `ts`, or a host's name from `pdsh`.
    """

    repeats_header = True

    def __init__(self, file: TextFile, dcgmi: bool) -> None:
        super().__init__(file)
        self._dcgmi = dcgmi
        self.format, self._pattern, self.to_record_times = (
            ("dcgmi dmon", _DCGMI_HEADER, "pipe `dcgmi dmon`, which prints none, through `ts %.s`")
            if dcgmi
            else ("nvidia-smi dmon", _SMI_DMON_HEADER, "run `nvidia-smi dmon -o DT`")
        )
        line, text = next(line for line in file.head if self._pattern.search(line[1]))
        # `dmon --format csv` and spreadsheets put marks between the columns.
        self._marks = str.maketrans({mark: " " for mark in ',;"' if mark in text or mark == '"'})
        self._first = Header(line, self._names(text.translate(self._marks)))
        width = len(self._first.names)
        rows = [self._split(text.translate(self._marks), width) for _, text in file.head]
        prefixes = Counter(_prefix_role(row[0]) for row in rows if row and len(row[1]) == width)
        self._prefix = prefixes.most_common(1)[0][0] if prefixes else ()

    def _names(self, text: str) -> tuple[str, ...]:
        return tuple(text.partition("#")[2].split())

    def _split(self, text: str, width: int) -> tuple[list[str], list[str]] | None:
        """The words before the columns, and the columns; None for a line that is no row."""
        if entity := self._dcgmi and _DCGMI_ENTITY.search(text):
            rest = text[entity.end() :].strip()
            cells = rest.split()
            if len(cells) != width - 1:
                cells = re.split(r"\s{2,}", rest)  # a model's name has spaces in it
            return text[: entity.start()].split(), [f"{entity[1]} {entity[2]}", *cells]
        words = text.split()
        if "#" in text or not words or (self._dcgmi and {"ID", "Id"} & set(words)):
            return None
        return words[:-width], words[-width:]

    def __iter__(self) -> Iterator[Header | Row]:
        names = self._first.names
        described = {names: names}  # with units, which each repeat of a header need not bring again
        pending: int | None = self._first.line
        parent = ""
        for line, text in self.file.lines():
            text = text.translate(self._marks)
            if "#" in text and self._pattern.search(text):
                names, pending = self._names(text), line
                continue
            row = self._split(text, len(names))
            if row is None:
                if not self._dcgmi and len(marks := self._names(text)) == len(names):
                    described = {names: tuple(map("{} [{}]".format, names, marks))}
                continue
            if pending:
                extra = ("gpu_i_id",) if self._dcgmi else ()
                yield Header(pending, (*self._prefix, *described.get(names, names), *extra))
                pending = None
            before, cells = row
            if self._dcgmi:
                # An instance follows its GPU, and has DCGM's number, which is not the driver's.
                kind, _, number = cells[0].partition(" ")
                parent = cells[0] if kind == "GPU" else parent
                instance = kind == "GPU-I" and parent
                cells = [parent, *cells[1:], f"dcgm{number}"] if instance else [*cells, ""]
            if self._prefix[:1] == ("host",) and before:
                cells = [before[0].rstrip(":"), *filter(None, [" ".join(before[1:])]), *cells]
            elif before:
                cells = [" ".join(before), *cells]
            yield line, cells


def _prefix_role(words: Sequence[str]) -> tuple[str, ...]:
    if words and re.fullmatch(r"[A-Za-z][\w.-]*:", words[0]):
        return ("host", "timestamp") if words[1:] else ("host",)
    return ("timestamp",) if words else ()


def open_table(file: TextFile, columns: Sequence[str] | None) -> Table:
    for _, text in file.head:
        if _SMI_DMON_HEADER.search(text) and not re.search(r"\bpid\b", text):
            return DmonTable(file, dcgmi=False)
        if _DCGMI_HEADER.search(text):
            return DmonTable(file, dcgmi=True)
    return DelimitedTable(file, columns)


def is_gpu_log(file: TextFile) -> bool:
    """A job's output may hold one, among all else."""
    names = r"utilization\.gpu|power\.draw|memory\.used|DCGM_FI_|^# *(?:gpu|Entity) "
    return any(re.search(names, text) for _, text in file.head)

"""Reads the site's CSV of GPUs that it might buy."""

import re
import unicodedata
from pathlib import Path
from typing import Any

from fastcol.errors import BadInput
from fastcol_server.core.importer.files.numbers import (
    AmbiguousNumber,
    decimal_mark,
    is_no_value,
    parse_number,
    plain,
)
from fastcol_server.core.importer.sheet import Sheet, naming, open_sheet
from fastcol_server.features.jobs.plan.candidates import Candidate, check_together

# A column's name, less spaces and marks, is one of these and perhaps a unit.
_COLUMNS = {
    "name": "name|gpu|model|candidate",
    "memory_gib": "memory|mem|vram",
    "speedup": "speedup(?:low)?",
    "speedup_high": "speeduphigh",
    "price": "price|cost",
    "power_w": "power|tdp",
    "baseline": "baseline",
    "node_gpus": "nodegpus|gpuspernode",
}
# Makers write GB for what are GiB.
_UNITS: dict[str, dict[str, float]] = {
    "memory_gib": {"gib": 1, "gb": 1, "g": 1, "mib": 1 / 1024, "mb": 1 / 1024},
    "power_w": {"w": 1, "watts": 1, "kw": 1000},
    "speedup": {"x": 1, "\u00d7": 1},
    "speedup_high": {"x": 1, "\u00d7": 1},
}
_EXAMPLE = "name,memory_gib,price,power_w,speedup,baseline"


def candidate_parameters(path: Path | str) -> list[tuple[str, str]]:
    no_header = f"no header has a name, memory and speedup column; it should read like: {_EXAMPLE}"
    with open_sheet(Path(path), _is_header, no_header) as sheet:
        if not (candidates := _candidates(sheet)):
            raise BadInput("it has no rows below its header")
        check_together(candidates)
    return [("candidate", candidate.text()) for candidate in candidates]


def _column(title: str) -> tuple[str, str]:
    """The field and the unit that a title names. Other columns are the site's own notes."""
    title = re.sub(r"[\W_]", "", plain(title))
    for field, names in _COLUMNS.items():
        units = "[a-z]{3}" if field == "price" else "|".join(_UNITS.get(field, ()))
        if match := re.fullmatch(f"(?:{names})(?:pergpu)?({units}|)", title):
            return field, match[1]
    return "", ""


def _is_header(titles: list[str]) -> bool:
    return {"name", "memory_gib", "speedup"} <= {_column(title)[0] for title in titles}


def _candidates(sheet: Sheet) -> list[Candidate]:
    columns = {title: _column(title) for title in sheet.header}
    names = [field for title in sheet.header if (field := columns[title][0])]
    for field in (field for field in names if names.count(field) > 1):
        raise BadInput(f"two columns give the {field}")
    rows = [
        (line, [(*columns[title], cell) for title, cell in cells.items() if columns[title][0]])
        for line, cells in sheet.rows
    ]
    marks = _decimal_marks([(field, cell) for _, row in rows for field, _, cell in row])
    found, currencies = [], set[str]()
    for line, row in rows:
        fields: dict[str, Any] = {}
        with naming(f"line {line}"):
            for field, unit, cell in row:
                if is_no_value(plain(cell)):
                    continue
                decimal = marks.get(field)
                if field in ("name", "baseline"):
                    fields[field] = unicodedata.normalize("NFC", " ".join(cell.split()))
                elif field == "speedup" and len(ends := _ends(plain(cell))) == 2:
                    low, high = (_number(field, end, "", decimal) for end in ends)
                    fields |= {"speedup": low, "speedup_high": high}
                elif field == "price":
                    amount, currency = _currency(cell)
                    fields[field] = _number(field, amount, "", decimal)
                    if len(currencies := currencies | {currency} - {""}) > 1:
                        raise BadInput(f"prices are in {' and '.join(sorted(currencies))}")
                else:
                    fields[field] = _number(field, plain(cell), unit, decimal)
            found.append(Candidate.of(fields))
    return found


def _decimal_marks(cells: list[tuple[str, str]]) -> dict[str, str | None]:
    """Each column's own, or else the one on which all the others agree."""
    numbers: dict[str, list[str]] = {}
    for field, cell in cells:
        if field not in ("name", "baseline"):
            numbers.setdefault(field, []).extend(_ends(_currency(cell)[0]))
    own = {field: decimal_mark(texts) for field, texts in numbers.items()}
    shown = set(own.values()) - {None}
    agreed = shown.pop() if len(shown) == 1 else None
    return {field: mark or agreed for field, mark in own.items()}


def _ends(text: str) -> list[str]:
    return re.split(r"(?<=[\dx\u00d7]) *(?:-|\u2013|\.\.|to) *(?=\d)", text)


def _currency(cell: str) -> tuple[str, str]:
    """The amount, and the sign or code before or after it."""
    mark = r"[A-Z]{0,2}[$\u00a2-\u00a5\u20a0-\u20bf]|[A-Z]{3}"
    found = re.search(f"^(?:{mark})|(?:{mark})$", text := plain(cell))
    return (text.replace(found[0], "", 1).strip(), found[0]) if found else (text, "")


def _number(field: str, text: str, unit: str, decimal: str | None) -> float:
    try:
        number = parse_number(text, decimal)
        unit = number.unit.lower() or unit
        return number.value * (_UNITS.get(field, {})[unit] if unit else 1)
    except AmbiguousNumber:
        raise BadInput(
            f"the {field} '{text}' could have a decimal or a thousands mark; "
            "write it with no thousands mark, or with fewer decimals"
        ) from None
    except (ValueError, KeyError):
        raise BadInput(f"the {field} '{text}' is not a number in a known unit") from None

"""Turns a caller's scope and filters on jobs into SQL."""

from collections.abc import Collection, Mapping
from typing import Any

from fastcol.errors import BadInput
from fastcol_server.core.db.database import Database
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.util.hostnames import short_name

Where = Mapping[str, Collection[str]]

TEXT_FIELDS = (
    *("cluster", "id", "alias", "scheduler", "user", "account", "partition", "name", "workflow"),
    *("state", "exit_code", "model", "basis"),
)
FILTERS = (*TEXT_FIELDS, "job", "host", "finding")
_NUMBERS_MAX = 400  # SQLite bounds the depth of an expression


def conditions(database: Database, scope: Scope, where: Where) -> tuple[str, list[Any]]:
    """An empty value matches jobs that lack the field."""
    clauses, values = ["1 = 1"], list[Any]()
    if scope.is_private:
        clauses.append(f"(user = ? OR account {database.among})")
        values += [scope.user, database.each(sorted(scope.accounts))]
    for name, allowed in where.items():
        if name not in FILTERS:
            raise BadInput(f"jobs cannot be filtered by '{name}', only by {', '.join(FILTERS)}")
        marks = ", ".join("?" * len(allowed)) or "NULL"
        if name == "host":
            clauses.append(f"number IN (SELECT job FROM job_hosts WHERE host {database.among})")
            values.append(database.each([short_name(host) for host in allowed]))
        elif name == "job":
            # As for sacct, a number also stands for its array's tasks or its job's components.
            parts = [
                (f"{n}{mark}0", f"{n}{mark}:") for n in allowed if n.isdigit() for mark in "_+"
            ]
            if len(parts) > 2 * _NUMBERS_MAX:
                raise BadInput(f"a filter may name {_NUMBERS_MAX} job numbers at most")
            ranges = " OR (id >= ? AND id < ?)" * len(parts)
            clauses.append(f"(id IN ({marks}) OR alias IN ({marks}){ranges})")
            values += [*allowed, *allowed, *(bound for part in parts for bound in part)]
        elif name == "finding":
            each = "instr(' ' || findings || ' ', ' ' || ? || ' ') > 0"
            clauses.append(f"({' OR '.join([each] * len(allowed)) or '1 = 0'})")
            values += allowed
        else:
            clauses.append(f"({name} IN ({marks}){f' OR {name} IS NULL' if '' in allowed else ''})")
            values += [value.upper() for value in allowed] if name == "state" else allowed
    return " AND ".join(clauses), values

"""Turns a caller's scope and filters on jobs into SQL."""

from collections.abc import Collection, Mapping

from fastcol.errors import BadInput
from fastcol_server.core.db.tables import Conditions, placeholders
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.util.hostnames import short_name

Where = Mapping[str, Collection[str]]

TEXT_FIELDS = (
    *("cluster", "id", "alias", "scheduler", "user", "account", "partition", "name", "workflow"),
    *("state", "exit_code", "model", "basis"),
)
FILTERS = (*TEXT_FIELDS, "job", "host", "finding")
_NUMBERS_MAX = 400  # SQLite bounds the depth of an expression


def add_filters(conditions: Conditions, scope: Scope, where: Where) -> None:
    """An empty value matches jobs that lack the field."""
    database = conditions.database
    if scope.is_private:
        accounts = database.each(sorted(scope.accounts))
        conditions.add(f'("user" = ? OR account {database.among})', scope.user, accounts)
    for name, allowed in where.items():
        if name not in FILTERS:
            raise BadInput(f"jobs cannot be filtered by '{name}', only by {', '.join(FILTERS)}")
        marks = placeholders(allowed)
        if name == "host":
            hosts = database.each(map(short_name, allowed))
            conditions.add(
                f"number IN (SELECT job FROM job_hosts WHERE host {database.among})", hosts
            )
        elif name == "job":
            # As for sacct, a number also stands for its array's tasks or its job's components.
            numbers = list(filter(str.isdigit, allowed))
            if len(numbers) > _NUMBERS_MAX:
                raise BadInput(f"a filter may name {_NUMBERS_MAX} job numbers at most")
            bounds = [n + suffix for n in numbers for suffix in ("_0", "_:", "+0", "+:")]
            ranges = " OR (id >= ? AND id < ?)" * (len(bounds) // 2)
            clause = f"(id IN ({marks}) OR alias IN ({marks}){ranges})"
            conditions.add(clause, *allowed, *allowed, *bounds)
        elif name == "finding":
            each = "instr(' ' || findings || ' ', ' ' || ? || ' ') > 0"
            conditions.add(f"({' OR '.join([each] * len(allowed)) or '1 = 0'})", *allowed)
        else:
            or_unknown = f' OR "{name}" IS NULL' if "" in allowed else ""
            values = map(str.upper, allowed) if name == "state" else allowed
            conditions.add(f'("{name}" IN ({marks}){or_unknown})', *values)

"""The closed loop's actions. Each change of one is in the audit log."""

import json
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastcol.errors import BadInput
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.alerts.tables.audit import LOOP, Audit

MIGRATIONS = [
    """
    CREATE TABLE actions (
        number $SERIAL, incident $INT, host $TEXT, alert $INT, time $INT,
        dry_run $INT, template $TEXT, command $TEXT, evidence $TEXT, state $TEXT, note $TEXT,
        approver $TEXT, ran $INT);
    CREATE INDEX actions_by_incident ON actions (incident)
    """
]

ASKING = "asking"  # waits for a person
READY = "ready"
HELD = "held"  # by the rate limit or the cap
RUNNING = "running"
DONE = "done"
FAILED = "failed"
DRY_RUN = "dry run"
REJECTED = "rejected"  # by a person
REFUSED = "refused"  # it could not be made into a safe command
LAPSED = "lapsed"
WAITING = (ASKING, READY, HELD)


class Action(NamedTuple):
    number: int
    incident: int
    host: str
    alert: int  # the last of those that it answers
    time: int
    dry_run: bool
    template: Sequence[str]
    command: Sequence[str]
    evidence: str
    state: str
    note: str = ""
    approver: str | None = None
    ran: int | None = None

    def described(self) -> dict[str, Any]:
        fields = {k: v for k, v in self._asdict().items() if k not in ("alert", "template")}
        return {"action": fields.pop("number"), **fields}


class Actions(Tables, name="actions", steps=MIGRATIONS):
    def _setup(self) -> None:
        self._audit = Audit(self._database)

    def add(self, action: Action) -> Action:
        row = *action[1:6], json.dumps(action.template), json.dumps(action.command), *action[8:]
        number = self._database.insert("actions", ", ".join(Action._fields[1:]), *row)
        action = action._replace(number=number)
        detail = "; ".join(filter(None, [action.evidence, action.note]))
        self._log(action, action.time, LOOP, action.state, detail)
        return action

    def change(self, old: Action, new: Action, now: int, who: str = LOOP, what: str = "") -> bool:
        """False if someone else has changed it since it was read."""
        if not self._run_many(
            "UPDATE actions SET alert = ?, evidence = ?, state = ?, note = ?, approver = ?, "
            "ran = ? WHERE number = ? AND state = ? AND coalesce(approver, '') = ?",
            [(new.alert, *new[8:], old.number, old.state, old.approver or "")],
        ):
            return False
        shows_command = what or new.state in (RUNNING, DRY_RUN)
        detail = shlex.join(new.command) if shows_command else new.note or new.evidence
        self._log(new, now, who, what or new.state, detail)
        return True

    def decide(self, number: int, approve: bool, who: str, now: int) -> Action:
        """Approving one that has failed tries it again."""
        if not (found := self._select("number = ?", number)):
            raise BadInput(f"there is no action {number}")
        old, what = found[0], "approved" if approve else "rejected"
        new = old._replace(state=REJECTED, note=f"by {who}")
        if approve:
            new = old._replace(state=READY, note="", approver=who)
        allowed = (ASKING, FAILED) if approve else (*WAITING, FAILED)
        if old.state not in allowed or not self.change(old, new, now, who, what):
            [old] = self._select("number = ?", number)
            raise BadInput(f"action {number} cannot be {what}: its state is '{old.state}'")
        return new

    def find(self, scope: Scope, since: int) -> list[Action]:
        """Those of open incidents, those that wait or run, and those made or run since then."""
        clause = (
            "max(time, coalesce(ran, 0)) >= ? OR state IN (?, ?, ?, ?) "
            "OR incident IN (SELECT number FROM incidents WHERE resolved IS NULL)"
        )
        return [] if scope.is_private else self._select(clause, since, *WAITING, RUNNING)

    def of_incident(self, scope: Scope, incident: int) -> list[Action]:
        return [] if scope.is_private else self._select("incident = ?", incident)

    def runs(self, since: int, dry_run: bool) -> list[int]:
        """When the command was started, or would have been: a second try counts again."""
        select = "SELECT time FROM audit WHERE time >= ? AND what = ? ORDER BY entry"
        return self._column(select, since, DRY_RUN if dry_run else RUNNING)

    def _log(self, action: Action, now: int, who: str, what: str, detail: str) -> None:
        self._audit.add(now, who, what, detail, action.host, action.incident, action.number)

    def _select(self, clause: str, *values: object) -> list[Action]:
        rows = self._run(f"SELECT * FROM actions WHERE {clause}", *values)
        return [
            Action._make((*row[:5], bool(row[5]), *map(json.loads, row[6:8]), *row[8:]))
            for row in sorted(rows)
        ]

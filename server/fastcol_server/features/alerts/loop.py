"""The closed loop: proposes the site's command for faulty hosts, and runs it within limits."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from fastcol.errors import BadInput
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.buckets import DAY_S
from fastcol_server.core.util.times import format_duration
from fastcol_server.features.alerts.command import LoopSettings, command_for
from fastcol_server.features.alerts.context import EvalContext
from fastcol_server.features.alerts.evidence import Evidence, weigh
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.tables import actions as states
from fastcol_server.features.alerts.tables.actions import Action, Actions

log = logging.getLogger(__name__)

Run = Callable[[Sequence[str], int], str]  # words and timeout; gives the output, or raises

OUT_FOR_S = 7 * DAY_S  # a host that it took out counts so long, unless it is seen to return
WAIT_S = 2  # a slower command's outcome is noted in a later evaluation


class ClosedLoop:
    def __init__(self, settings: LoopSettings | None, rules: Sequence[Rule], run: Run) -> None:
        self.settings, self._rules, self._run = settings, rules, run
        self._worker = ThreadPoolExecutor(1)
        self._running: tuple[int, Future[str]] | None = None

    def is_dry(self, context: EvalContext) -> bool | None:
        """None while it is off. Simulated data never runs a command."""
        return None if not self.settings else self.settings.dry_run or context.catalog.simulated

    def step(self, context: EvalContext) -> None:
        """The context's alerts must have been saved."""
        self._note_outcome(context)
        wanted = {}
        if self.settings:
            wanted = weigh(self.settings, self._rules, context, self._closed(context))
        with context.catalog.transaction():
            self._review(context, wanted)
        for action in context.actions():
            if action.state in (states.READY, states.HELD) and not self._running:
                self._attempt(context, action, wanted)

    def _mode(self, context: EvalContext, host: str) -> tuple[bool, Sequence[str]]:
        assert self.settings
        is_simulated = context.agents.get(host, {}).get("status", {}).get("state") == "simulated"
        return bool(self.is_dry(context) or is_simulated), self.settings.command

    def _applies(self, context: EvalContext, action: Action) -> bool:
        """False if the settings have changed since it was proposed."""
        return (action.dry_run, action.template) == self._mode(context, action.host)

    def _closed(self, context: EvalContext) -> dict[str, Action]:
        """By host: rejected, or run on a node that has since been put back into service."""
        return {
            one.host: one
            for one in context.actions()
            if self._applies(context, one)
            if one.state == states.REJECTED
            or (one.state == states.DONE and context.silencer.resumed_at(one.host) > (one.ran or 0))
        }

    def _review(self, context: EvalContext, wanted: Mapping[str, Evidence]) -> None:
        actions, answered = context.catalog[Actions], set()
        for old in context.actions():
            evidence = wanted.get(old.host)
            applies = evidence and self._applies(context, old)
            if evidence and applies and min(one.number for one in evidence.alerts) <= old.alert:
                if old.state != states.LAPSED:
                    answered.add(old.host)
                new = _renewed(old, evidence)
                if old.state in states.WAITING and (new.state, new.alert) != (old.state, old.alert):
                    actions.change(old, new, context.now)
            elif old.state in states.WAITING:
                why = "the fault has ended, or the host is out of service"
                if not self.settings or (evidence and not applies):
                    why = "the closed loop's settings have changed"
                actions.change(old, old._replace(state=states.LAPSED, note=why), context.now)
        for host in sorted(wanted.keys() - answered):
            actions.add(self._proposed(context, host, wanted[host]))

    def _proposed(self, context: EvalContext, host: str, evidence: Evidence) -> Action:
        lead, (dry_run, template) = evidence.alerts[0], self._mode(context, host)
        action = Action(0, lead.incident, host, 0, context.now, dry_run, template, [], "", "")
        action = _renewed(action, evidence)
        try:
            return action._replace(command=command_for(template, host, lead.incident, lead.rule))
        except BadInput as error:
            return action._replace(state=states.REFUSED, note=str(error))

    def _attempt(
        self, context: EvalContext, action: Action, wanted: Mapping[str, Evidence]
    ) -> None:
        assert self.settings
        if action.host not in wanted or not self._applies(context, action):
            return  # it was approved after this evaluation's review, and the next one ends it
        new = action._replace(state=states.DRY_RUN if action.dry_run else states.RUNNING)
        new = new._replace(note="", ran=context.now)
        if obstacle := _obstacle(self.settings, context, action, wanted):
            if action.state == states.HELD:
                return
            new = action._replace(state=states.HELD, note=obstacle)
        # On record before it starts, so that a crash can neither hide it nor repeat it.
        if _commit(context, action, new) and new.state == states.RUNNING:
            log.warning("closed loop: running %s", new.command)
            outcome = self._worker.submit(self._run, new.command, self.settings.timeout_s)
            self._running = new.number, outcome
            wait([outcome], WAIT_S)
            self._note_outcome(context)

    def _note_outcome(self, context: EvalContext) -> None:
        number, outcome = self._running or (0, None)
        if outcome and not outcome.done():
            return
        for old in context.actions():
            if old.state == states.RUNNING:
                state, note = states.FAILED, "the server stopped while it ran; it may have worked"
                if outcome and old.number == number:
                    error = outcome.exception()
                    state, note = (state, str(error)) if error else (states.DONE, outcome.result())
                _commit(context, old, old._replace(state=state, note=note))
        self._running = None


def _commit(context: EvalContext, old: Action, new: Action) -> bool:
    with context.catalog.transaction():
        return context.catalog[Actions].change(old, new, context.now)


def _renewed(action: Action, evidence: Evidence) -> Action:
    last = max(action.alert, *(one.number for one in evidence.alerts))
    new = action._replace(alert=last, evidence=evidence.text)
    if evidence.doubt and not action.approver:
        return new._replace(state=states.ASKING, note=evidence.doubt)
    return new if action.state == states.HELD else new._replace(state=states.READY, note="")


def _obstacle(
    settings: LoopSettings, context: EvalContext, action: Action, wanted: Mapping[str, Evidence]
) -> str | None:
    """Approval settles the evidence, and lifts neither limit."""
    actions, silencer = context.catalog[Actions], context.silencer
    if len(actions.runs(context.now - settings.per_s + 1, action.dry_run)) >= settings.limit:
        return f"the limit of {settings.limit} in {format_duration(settings.per_s)} is reached"
    out = {action.host, *filter(silencer.is_out, context.gpus_of_host)}
    for other in actions.find(EVERYTHING, context.now - OUT_FOR_S):
        # A node that still drains is in no outage yet; after a dry run, none ever begins.
        is_out = other.host in wanted if other.dry_run else True
        if other.ran and other.dry_run == action.dry_run and is_out:
            out |= {other.host} if silencer.resumed_at(other.host) <= other.ran else set()
    total = sum(map(len, context.gpus_of_host.values()))
    share = 100 * sum(len(context.gpus_of_host.get(host, ())) for host in out) / max(total, 1)
    if share > settings.fleet_share or not total:
        return f"{share:.1f}% of the GPUs would be out, and the cap is {settings.fleet_share:g}%"
    return None

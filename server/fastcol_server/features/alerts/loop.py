"""The closed loop: proposes the site's command for faulty hosts, and runs it within limits."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from fastcol.errors import BadInput
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.util.times import format_duration
from fastcol_server.features.alerts.command import LoopSettings, command_for
from fastcol_server.features.alerts.context import DAY_S, EvalContext
from fastcol_server.features.alerts.evidence import Evidence, weigh
from fastcol_server.features.alerts.rules import Rule
from fastcol_server.features.alerts.tables import actions as states
from fastcol_server.features.alerts.tables.actions import Action, Actions

log = logging.getLogger(__name__)

Run = Callable[[Sequence[str], int], str]  # words and timeout; gives the output, or raises

OUT_FOR_S = 7 * DAY_S  # a host that it took out counts so long, unless it is seen to return
PATIENCE_S = 2  # a slower command's outcome is noted in a later round


class ClosedLoop:
    def __init__(self, settings: LoopSettings | None, rules: Sequence[Rule], run: Run) -> None:
        self.settings, self._rules, self._run = settings, rules, run
        self._worker = ThreadPoolExecutor(1)
        self._running: tuple[int, Future[str]] | None = None

    def is_dry(self, scene: EvalContext) -> bool | None:
        """None while it is off. Simulated data never runs a command."""
        return None if not self.settings else self.settings.dry_run or scene.catalog.simulated

    def step(self, scene: EvalContext) -> None:
        """The scene's alerts must have been saved."""
        self._note_outcome(scene)
        wanted = {}
        if self.settings:
            wanted = weigh(self.settings, self._rules, scene, self._closed(scene))
        with scene.catalog.transaction():
            self._review(scene, wanted)
        for action in scene.catalog[Actions].find(EVERYTHING, scene.now):
            if action.state in (states.READY, states.HELD) and not self._running:
                self._attempt(scene, action, wanted)

    def _mode(self, scene: EvalContext, host: str) -> tuple[bool, Sequence[str]]:
        assert self.settings
        is_simulated = scene.agents.get(host, {}).get("status", {}).get("state") == "simulated"
        return bool(self.is_dry(scene) or is_simulated), self.settings.command

    def _closed(self, scene: EvalContext) -> dict[str, Action]:
        """By host: rejected, or run on a node that has since been put back into service."""
        return {
            one.host: one
            for one in scene.catalog[Actions].find(EVERYTHING, scene.now)
            if (one.dry_run, one.template) == self._mode(scene, one.host)
            if one.state == states.REJECTED
            or (one.state == states.DONE and scene.quiet.resumed_at(one.host) > (one.ran or 0))
        }

    def _review(self, scene: EvalContext, wanted: Mapping[str, Evidence]) -> None:
        actions, answered = scene.catalog[Actions], set()
        for old in actions.find(EVERYTHING, scene.now):
            evidence = wanted.get(old.host)
            applies = evidence and (old.dry_run, old.template) == self._mode(scene, old.host)
            if evidence and applies and min(one.number for one in evidence.alerts) <= old.alert:
                if old.state != states.LAPSED:
                    answered.add(old.host)
                new = _renewed(old, evidence)
                if old.state in states.WAITING and (new.state, new.alert) != (old.state, old.alert):
                    actions.change(old, new, scene.now)
            elif old.state in states.WAITING:
                why = "the fault has ended, or the host is out of service"
                if not self.settings or (evidence and not applies):
                    why = "the closed loop's settings have changed"
                actions.change(old, old._replace(state=states.LAPSED, note=why), scene.now)
        for host in sorted(wanted.keys() - answered):
            actions.add(self._proposed(scene, host, wanted[host]))

    def _proposed(self, scene: EvalContext, host: str, evidence: Evidence) -> Action:
        lead, (dry_run, template) = evidence.alerts[0], self._mode(scene, host)
        action = Action(0, lead.incident, host, 0, scene.now, dry_run, template, [], "", "")
        action = _renewed(action, evidence)
        try:
            return action._replace(command=command_for(template, host, lead.incident, lead.rule))
        except BadInput as error:
            return action._replace(state=states.REFUSED, note=str(error))

    def _attempt(self, scene: EvalContext, action: Action, wanted: Mapping[str, Evidence]) -> None:
        assert self.settings
        if action.host not in wanted or (action.dry_run, action.template) != self._mode(
            scene, action.host
        ):
            return  # it was approved after this round's review, and the next one ends it
        new = action._replace(state=states.DRY_RUN if action.dry_run else states.RUNNING)
        new = new._replace(note="", ran=scene.now)
        if obstacle := _obstacle(self.settings, scene, action, wanted):
            if action.state == states.HELD:
                return
            new = action._replace(state=states.HELD, note=obstacle)
        # On record before it starts, so that a crash can neither hide it nor repeat it.
        with scene.catalog.transaction():
            is_ours = scene.catalog[Actions].change(action, new, scene.now)
        if is_ours and new.state == states.RUNNING:
            log.warning("closed loop: running %s", new.command)
            outcome = self._worker.submit(self._run, new.command, self.settings.timeout_s)
            self._running = new.number, outcome
            wait([outcome], PATIENCE_S)
            self._note_outcome(scene)

    def _note_outcome(self, scene: EvalContext) -> None:
        number, outcome = self._running or (0, None)
        if outcome and not outcome.done():
            return
        for old in scene.catalog[Actions].find(EVERYTHING, scene.now):
            if old.state == states.RUNNING:
                state, note = states.FAILED, "the server stopped while it ran; it may have worked"
                if outcome and old.number == number:
                    error = outcome.exception()
                    state, note = (state, str(error)) if error else (states.DONE, outcome.result())
                with scene.catalog.transaction():
                    scene.catalog[Actions].change(
                        old, old._replace(state=state, note=note), scene.now
                    )
        self._running = None


def _renewed(action: Action, evidence: Evidence) -> Action:
    last = max(action.alert, *(one.number for one in evidence.alerts))
    new = action._replace(alert=last, evidence=evidence.text)
    if evidence.doubt and not action.approver:
        return new._replace(state=states.ASKING, note=evidence.doubt)
    return new if action.state == states.HELD else new._replace(state=states.READY, note="")


def _obstacle(
    settings: LoopSettings, scene: EvalContext, action: Action, wanted: Mapping[str, Evidence]
) -> str | None:
    """Approval settles the evidence, and lifts neither limit."""
    actions, quiet = scene.catalog[Actions], scene.quiet
    if len(actions.runs(scene.now - settings.per_s + 1, action.dry_run)) >= settings.limit:
        return f"the limit of {settings.limit} in {format_duration(settings.per_s)} is reached"
    out = {action.host, *filter(quiet.is_out, scene.gpus_of_host)}
    for other in actions.find(EVERYTHING, scene.now - OUT_FOR_S):
        # A node that still drains is in no outage yet; after a dry run, none ever begins.
        is_out = other.host in wanted if other.dry_run else True
        if other.ran and other.dry_run == action.dry_run and is_out:
            out |= {other.host} if quiet.resumed_at(other.host) <= other.ran else set()
    total = sum(map(len, scene.gpus_of_host.values()))
    share = 100 * sum(len(scene.gpus_of_host.get(host, ())) for host in out) / max(total, 1)
    if share > settings.fleet_share or not total:
        return f"{share:.1f}% of the GPUs would be out, and the cap is {settings.fleet_share:g}%"
    return None

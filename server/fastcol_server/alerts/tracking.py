"""Turns what the checks find, round after round, into alerts that begin and end."""

from collections.abc import Collection, Iterable

from fastcol import limits
from fastcol_server.alerts.reach import Reach
from fastcol_server.alerts.rules import Rule
from fastcol_server.alerts.scene import DAY_S, Scene
from fastcol_server.alerts.subjects import Finding, Firing, Unknown
from fastcol_server.catalog.incidents import Alert
from fastcol_server.catalog.recent_events import LATEST

UNKNOWN_FOR_S = DAY_S


class Tracker:
    """It changes the scene's alerts in place; saving them is the caller's affair."""

    def __init__(self, settle_s: float) -> None:
        """A condition that comes back within `settle_s` is the same alert."""
        self._settle_s = settle_s
        self._pending: dict[str, dict[str, int]] = {}  # by rule and subject, since when
        self._held: dict[int, int] = {}  # by alert, when its condition last did

    def follow(self, rule: Rule, findings: Iterable[Finding], scene: Scene, reach: Reach) -> None:
        firing: dict[str, Firing] = {}
        unknown: set[str] = set()
        for one in findings:
            if isinstance(one, Unknown):
                unknown.add(one.key)
            elif not scene.is_gone(one.subject.entity, one.subject.host):
                firing[one.subject.key] = one
        alerts, now = scene.open[rule.name], scene.now
        for key, alert in list(alerts.items()):
            if key in firing:
                self._held[alert.number] = now
                _renew(alert, firing.pop(key), scene)
            elif ended := self._end(rule, alert, key in unknown, scene):
                _close(alert, ended, scene)
        before = self._pending.get(rule.name, {})
        pending = self._pending[rule.name] = {key: before.get(key, now) for key in firing}
        due = [one for key, one in firing.items() if now - pending[key] >= rule.for_s]
        room = max(0, limits.ALERTS_OF_RULE - len(alerts))
        if len(due) > room:
            scene.faults[f"rule {rule.name}"] = f"it fires over {limits.ALERTS_OF_RULE:,} times"
        for one in due[:room]:
            alert = _opened(rule, one, one.since or pending[one.subject.key], scene, reach)
            alerts[alert.key] = alert
            scene.alerts.append(alert)

    def tidy(self, rules: Collection[str], scene: Scene) -> None:
        """Muting holds at once. Only a rule that fires again lifts it."""
        for alert in scene.alerts:
            if alert.until is not None:
                continue
            if alert.rule not in rules:
                _close(alert, "rule removed", scene)
            elif scene.is_gone(alert.entity, alert.host):
                _close(alert, "card replaced", scene)
            else:
                alert.muted = _muted(alert, scene) or alert.muted
        numbers = (alert.number for alert in scene.alerts if alert.number and alert.until is None)
        self._held = {number: self._held.get(number, scene.now) for number in numbers}

    def _end(self, rule: Rule, alert: Alert, is_unknown: bool, scene: Scene) -> str | None:
        quiet_s = scene.now - self._held.get(alert.number, scene.now)
        if scene.is_gone(alert.entity, alert.host):
            return "card replaced"
        if is_unknown:
            return "no data" if quiet_s >= UNKNOWN_FOR_S else None
        if alert.muted and not _muted(alert, scene):
            return "back in service"
        return "cleared" if quiet_s >= max(rule.keep_s, self._settle_s) else None


def _muted(alert: Alert, scene: Scene) -> str | None:
    """A switch's port loses its link whenever the host on its cable is rebooted."""
    return scene.quiet.reason(alert.host) or (alert.peer and scene.quiet.reason(alert.peer))


def _opened(rule: Rule, one: Firing, since: int, scene: Scene, reach: Reach) -> Alert:
    subject, since = one.subject, min(since, scene.now)
    alert = Alert(
        rule=rule.name,
        title=rule.title,
        severity=one.severity or rule.severity,
        key=subject.key,
        kind=subject.kind,
        entity=subject.entity,
        place=subject.place,
        host=subject.host,
        labels=dict(subject.labels),
        summary=one.summary,
        since=since,
        layer=rule.layer,
        metric=rule.metric or None,
        events=list(one.events),
        peer=reach.peer(subject),
        jobs=list(one.jobs) or reach.jobs(subject, since),
    )
    alert.muted = _muted(alert, scene)
    return alert


def _renew(alert: Alert, one: Firing, scene: Scene) -> None:
    """A reading's summary stays as it first was, or each round would rewrite every alert."""
    alert.muted = _muted(alert, scene)
    if "gpu" in one.subject.labels.keys() - alert.labels.keys():  # its event came before its data
        alert.place, alert.labels = one.subject.place, dict(one.subject.labels)
    if one.events:
        earlier = [event for event in alert.events if event["time"] < one.events[0]["time"]]
        if (events := [*earlier, *one.events][-LATEST:]) != alert.events:
            alert.events, alert.summary = events, one.summary


def _close(alert: Alert, how: str, scene: Scene) -> None:
    alert.until, alert.ended = scene.now, how
    del scene.open[alert.rule][alert.key]

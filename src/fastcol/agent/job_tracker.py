"""Turns one scan after another into Job records. It is given steady time."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence

from fastcol import limits
from fastcol.agent import saved
from fastcol.agent.hostname import renamed
from fastcol.sources.jobs.claims import Claim, holders, share_of
from fastcol.sources.jobs.devices import Device
from fastcol.sources.jobs.schedulers import PROCESS
from fastcol.sources.sink import Subject
from fastcol.wire.records import Hold, Job, Scalar

REPORT_S = 30
SCAN_GAP_MAX_S = 3 * REPORT_S  # after a longer pause, nobody knows when a change came
AGE_MAX_S = 366 * 86_400
JOBS_MAX = 1024
STATE_FILE = "jobs"
FORMAT = b"FCJ1"


def saved_at(path: str) -> int:
    """The steady time of the last records of whoever saved this file, or 0."""
    try:
        return int(os.stat(path).st_mtime)
    except OSError:
        return 0


class Attempt:
    def __init__(self, job: str, fields: dict[str, Scalar]) -> None:
        self.id, self.fields = job, fields
        self.totals: Mapping[str, float] = {}
        self.open: dict[Subject, Hold] = {}
        self.closed: list[Hold] = []  # since its last record
        self.used: set[Subject] = set()
        self.inode: int | None = None  # of its control group
        self.has_changed = True

    @property
    def unsent_since(self) -> float:
        """The start of a hold that had no length at the last record, and so was not in it."""
        starts = (hold.start for hold in self.open.values() if hold.end == hold.start)
        return min(starts, default=float("inf"))

    @property
    def start(self) -> int:
        return int(self.fields["start"] or 0)


class JobTracker:
    def __init__(self, cluster: str | None) -> None:
        self.attempts: dict[str, Attempt] = {}
        self.ended_files: set[str] = set()
        self.seen = 0  # the time of the last scan
        self.report_at = 0
        self._is_unsaved = False  # in what `save` holds
        self._cluster = cluster
        self._free_at: dict[Subject, int] = {}
        self._has_scanned = False

    @property
    def used(self) -> dict[str, set[Subject]]:
        return {key: attempt.used for key, attempt in self.attempts.items()}

    @property
    def due_at(self) -> float:
        """When there will be a record to send, if nothing changes."""
        return min([self.report_at, *(each.unsent_since + 1 for each in self.attempts.values())])

    def update(
        self,
        now: int,
        devices: Sequence[Device],
        claims: Sequence[Claim],
        ended: Mapping[str, Claim | None],
    ) -> list[Job]:
        if now < self.seen - limits.FUTURE_S:  # the clock was wrong, and so is all that is kept
            self.attempts, self._free_at, self.seen, self.report_at = {}, {}, now, now
        now = max(now, self.seen)
        changed_at = now if self._has_scanned and now - self.seen <= SCAN_GAP_MAX_S else self.seen
        running = {claim.key: claim for claim in claims}
        by_epilog = sorted(filter(None, ended.values()), key=lambda claim: claim.end or 0)
        self._is_unsaved |= bool(by_epilog)
        self.ended_files = set(ended)

        finished, missed = [], []
        for claim in by_epilog:
            end, attempt = min(claim.end or now, now), self.attempts.get(claim.key)
            if attempt and attempt.start <= end:
                finished.append(self._finish(self.attempts.pop(claim.key), end))
            elif end > now - AGE_MAX_S:
                missed.append((claim, end))
        for key in list(self.attempts):
            current = running.get(key)
            if current is None or self._is_another(current, now):
                end = min(changed_at, int((current and current.since) or now))
                finished.append(self._finish(self.attempts.pop(key), end))

        holding = holders(claims)
        self._close_changed(holding, changed_at)
        finished += [self._add_missed(claim, end) for claim, end in missed]
        self._open_new(holding, now, self._last_departure(devices))
        self._note_use(devices, claims, holding)
        for key, attempt in self.attempts.items():
            self._describe(attempt, running[key])

        self.seen, self._has_scanned = now, True
        is_due = now >= self.report_at
        if is_due:
            self.report_at = now + REPORT_S
        due = [
            each
            for each in self.attempts.values()
            if is_due or each.has_changed or each.unsent_since < now
        ]
        return [self._record(attempt, now) for attempt in (*finished, *due)]

    def _is_another(self, claim: Claim, now: int) -> bool:
        """One that began after the last scan is another attempt under the same id."""
        if claim.group and claim.group.inode == self.attempts[claim.key].inode:
            return False
        return self.seen + 2 < (claim.since or 0) <= now + 1

    def _begin(self, claim: Claim, now: int) -> Attempt:
        """The id and these fields never change, since the server knows the attempt by them."""
        since = now if claim.scheduler == PROCESS else int(claim.since or now)
        fields: dict[str, Scalar] = {
            "cluster": self._cluster or claim.scheduler,
            "scheduler": claim.scheduler,
            "start": since if now - AGE_MAX_S < since < now else now,
        }
        if claim.id != claim.key:
            fields["alias"] = claim.key
        return Attempt(claim.id, fields)

    def _describe(self, attempt: Attempt, claim: Claim) -> None:
        for name, value in claim.fields.items():
            if attempt.fields.get(name) != value:
                attempt.fields[name], attempt.has_changed = value, True
        if claim.group:
            self._is_unsaved |= attempt.inode != claim.group.inode
            attempt.totals, attempt.inode = claim.group.usage.totals, claim.group.inode

    def _finish(self, attempt: Attempt, end: int) -> Attempt:
        end = max(end, attempt.start, *(hold.end for hold in attempt.open.values()))
        for device in list(attempt.open):
            self._close(attempt, device, end)
        attempt.fields["end"], attempt.has_changed = end, True
        return attempt

    def _close(self, attempt: Attempt, device: Subject, end: int) -> None:
        hold = attempt.open.pop(device)
        end = max(end, hold.end)
        attempt.closed.append(hold._replace(end=end))
        attempt.has_changed = True
        self._free_at[device] = max(end, self._free_at.get(device, 0))

    def _close_changed(self, holding: Mapping[Subject, Sequence[Claim]], at: int) -> None:
        for key, attempt in self.attempts.items():
            for device, hold in list(attempt.open.items()):
                keys = [claim.key for claim in holding.get(device, ())]
                if key not in keys or hold.share != share_of(len(keys)):
                    self._close(attempt, device, at)

    def _add_missed(self, claim: Claim, end: int) -> Attempt:
        """A job that began and ended between two scans."""
        attempt = self._begin(claim, end)
        self._describe(attempt, claim)
        for device in claim.evidence:
            start = max(attempt.start, self._free_at.get(device, 0))
            if start <= end and not any(device in each.open for each in self.attempts.values()):
                attempt.open[device] = Hold(*device, start, end, 1.0)
        return self._finish(attempt, end)

    def _last_departure(self, devices: Sequence[Device]) -> int:
        """When a job last held a device that is now gone."""
        gone = self._free_at.keys() - {device.subject for device in devices}
        return max(map(self._free_at.__getitem__, gone), default=0)

    def _open_new(
        self, holding: Mapping[Subject, Sequence[Claim]], now: int, departed: int
    ) -> None:
        running = set(self.attempts)
        for device, claims in holding.items():
            for claim in claims:
                if claim.key not in self.attempts and len(self.attempts) < JOBS_MAX:
                    self.attempts[claim.key] = self._begin(claim, now)
                attempt = self.attempts.get(claim.key)
                if attempt and device not in attempt.open:
                    start = attempt.start if claim.evidence[device].is_allocation else now
                    start = max(start, self._free_at.get(device, 0))
                    if claim.key in running:  # it may have come in place of the one that left
                        start = max(start, departed)
                    attempt.open[device] = Hold(*device, start, start, share_of(len(claims)))
                    attempt.has_changed = True

    def _note_use(
        self,
        devices: Sequence[Device],
        claims: Iterable[Claim],
        holding: Mapping[Subject, Sequence[Claim]],
    ) -> None:
        """A process that may be a holder's counts as its own: doubt must not read as idleness."""
        unknown = {device.subject for device in devices if device.pids is None}
        for device in devices:
            if device.pids is None:
                continue
            subject = device.subject
            is_unclear = any(claim.is_anonymous and subject in claim.pids for claim in claims)
            for claim in holding.get(subject, ()):
                if attempt := self.attempts.get(claim.key):
                    may_be_its = device.pids and claim.group is None and not claim.pids
                    if subject in claim.pids or is_unclear or may_be_its:
                        attempt.used.add(subject)
                    is_known = not (unknown & attempt.open.keys()) - attempt.used
                    if is_known and attempt.fields.get("used_gpus") != len(attempt.used):
                        attempt.fields["used_gpus"], attempt.has_changed = len(attempt.used), True

    def _record(self, attempt: Attempt, now: int) -> Job:
        self._is_unsaved |= attempt.has_changed
        attempt.open = {device: hold._replace(end=now) for device, hold in attempt.open.items()}
        # One that came and went within a second would share its key with the next.
        holds = [
            hold for hold in (*attempt.closed, *attempt.open.values()) if hold.end > hold.start
        ]
        attempt.closed, attempt.has_changed = [], False
        return Job(attempt.id, now, {**attempt.fields, **attempt.totals}, {}, holds)

    def save(self, path: str) -> None:
        """For a restarted agent. Between changes, only the file's time moves on."""
        if self._is_unsaved:
            attempts = [
                (key, each.id, each.fields, list(each.open.values()), list(each.used), each.inode)
                for key, each in self.attempts.items()
            ]
            state = attempts, [*self._free_at.items()], [*self.ended_files]
            if not saved.write(path, FORMAT, state):
                return
            self._is_unsaved = False
        with contextlib.suppress(OSError):
            os.utime(path, (self.seen, self.seen))

    def restore(self, path: str) -> None:
        """Go on with the attempts and holds that an earlier agent saved, if any."""
        if (state := saved.read(path, FORMAT)) is None:
            return
        seen = saved_at(path)
        attempts, free_at, ended_files = state
        for key, job, fields, holds, used, inode in attempts:
            attempt = self.attempts[key] = Attempt(job, fields)
            attempt.open = {Subject(*hold[:2]): Hold(*hold)._replace(end=seen) for hold in holds}
            attempt.used = {Subject(*device) for device in used}
            attempt.inode = inode
        self._free_at = {Subject(*device): at for device, at in free_at}
        self.ended_files, self.seen = set(ended_files), seen

    def rename(self, host: str) -> None:
        """An earlier agent may have begun before the host had its name."""
        for attempt in self.attempts.values():
            attempt.id = renamed(attempt.id, host)
        self.attempts = {renamed(key, host): each for key, each in self.attempts.items()}

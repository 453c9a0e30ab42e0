"""A job's summary also rests on its hosts' GPUs and other jobs, which may be reported later."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import orjson

from fastcol_server.core.db.sql import inserting, replacing
from fastcol_server.core.db.tables import Tables
from fastcol_server.core.inventory.label_index import LabelIndex
from fastcol_server.core.inventory.scoped_index import touching, united
from fastcol_server.core.inventory.timeline import Range, subtract
from fastcol_server.core.util.hostnames import short_name
from fastcol_server.features.jobs.tables.merge import FOR_EVER
from fastcol_server.features.jobs.tables.schema import IN_RANGE, MARK_DUE, jobs_by_time

MARKED_AT_ONCE = 5000  # ingest waits for each transaction
_LABELS = ("host", "cluster", "gpu", "model", "profile")  # that placing and summing up read
_SET_GPUS = replacing("job_host_gpus", "host", "gpus")

Stays = dict[str, list[Range]]  # by a device's entity and labels


class HostChanges(Tables):
    """Ingest only notes them, since finding the jobs that they touch would hold it up."""

    def _setup(self) -> None:
        self._noted: defaultdict[str, list[Range]] = defaultdict(list)
        self._compared: LabelIndex | None = None

    def note(self, hosts: Iterable[str], start: int, end: int) -> None:
        for host in hosts:
            self._noted[host].append((start, end))

    def flush(self) -> None:
        if self._noted:
            noted, self._noted = self._noted, defaultdict(list)
            rows = [(host, *one) for host, ranges in noted.items() for one in united(ranges)]
            self._run_many(inserting("job_host_changes", "host, start, end"), rows)

    def mark_due(self, index: LabelIndex) -> None:
        """Has the jobs summed up again that the changes so far touch. It commits by itself."""
        gpus = index.remember("stays by host", lambda: _stays_by_host(index))
        changed: defaultdict[str, list[Range]] = defaultdict(list)
        renewed = []
        if index is not self._compared:
            stored = dict(self._run("SELECT host, gpus FROM job_host_gpus"))
            for host in stored.keys() | gpus.keys():
                text = orjson.dumps(gpus.get(host, {}), option=orjson.OPT_SORT_KEYS).decode()
                if text != (before := stored.get(host, "{}")):
                    changed[host] += _differences(orjson.loads(before), orjson.loads(text))
                    renewed.append((host, text))
        noted = self._run('SELECT * FROM job_host_changes WHERE start < "end" ORDER BY number')
        for _, host, start, end in noted:
            if host in gpus:
                changed[host].append((start, end))
        if noted or renewed:
            self._mark({host: united(ranges) for host, ranges in changed.items()})
            with self._database.transaction():
                self._run_many(_SET_GPUS, renewed)
                # The last row stays, emptied, so that no number that a reader has seen is reused.
                last = noted[-1][0] if noted else 0
                self._run("DELETE FROM job_host_changes WHERE number < ?", last)
                self._run('UPDATE job_host_changes SET "end" = start WHERE number = ?', last)
        self._compared = index

    def _mark(self, changed: dict[str, list[Range]]) -> None:
        select = (
            f"SELECT number, host, start, seen FROM {jobs_by_time(self._dialect)} "
            f"CROSS JOIN job_hosts WHERE {IN_RANGE} AND job = number AND start < ?2 "
            f"AND {self._dialect.unindexed('host')} {self._among}"
        )
        hosts = self._each(changed)
        due = {
            number
            for period in united([one for ranges in changed.values() for one in ranges])
            for number, host, start, seen in self._run(select, *period, hosts)
            if touching(changed[host], start, seen)
        }
        update, rows = f"{MARK_DUE} WHERE number = ?", [(number,) for number in sorted(due)]
        for first in range(0, len(rows), MARKED_AT_ONCE):
            with self._database.transaction():
                self._run_many(update, rows[first : first + MARKED_AT_ONCE])


def _stays_by_host(index: LabelIndex) -> dict[str, Stays]:
    """A device's last stay is left open, or each hour of new data would change it."""
    spans = [span for span in index.spans if span.kind in ("gpu", "mig")]
    hosts: dict[str, Stays] = {}
    for span in spans:
        key = "\n".join([str(span.entity), *(span.labels.get(name, "") for name in _LABELS)])
        end = span.expected_end if span.expected_end < span.data_end else FOR_EVER
        stays = hosts.setdefault(short_name(span.labels["host"]), {})
        stays.setdefault(key, []).append((span.start, end))
    return hosts


def _differences(old: Stays, new: Stays) -> Iterator[Range]:
    for one, other in ((old, new), (new, old)):
        for key, ranges in one.items():
            for stay in ranges:
                if stay not in (others := other.get(key, [])):
                    yield from subtract(*stay, others)

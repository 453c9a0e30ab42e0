"""Agents' reports and the scheduler's records make one record an attempt, in any order."""

import random
from itertools import permutations

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Source
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.features.jobs.tables import jobs, writer
from fastcol_server.features.jobs.tables.writer import JobWriter
from tests.rig import DAY, T0
from tests.site import HOUR, Site, record, sighting

N1, N2 = {"n1": None}, {"n2": None}
CASES = {
    "two hosts and the scheduler": (
        [
            sighting("7", 102, 499),
            sighting("7", 99, 503, host="n2.example.org"),
            record("7", N1 | N2, submit=40, start=100, end=500, state="COMPLETED", gpus=2),
            record("7", time=50, submit=40, state="PENDING"),
        ],
        [("7", "COMPLETED", 100, 500, 2)],
    ),
    "agents alone, one of which restarted": (
        [
            sighting("7", 100, 200, ended=False),
            sighting("7", 260, 500),
            sighting("7", 101, 502, host="n2"),
        ],
        [("7", "ENDED", 100, 502, 2)],
    ),
    "requeued, with agents alone": (
        [sighting("7", 100, 200), sighting("7", 230, 300, ended=False)],
        [("7", "ENDED", 100, 200, 1), ("7", "RUNNING", 230, None, 1)],
    ),
    "requeued": (
        [
            sighting("7", 100, 201),
            sighting("7", 220, 400),
            record("7", N1, submit=0, start=100, end=200, state="REQUEUED"),
            record("7", N1, submit=200, start=220, end=400, state="COMPLETED"),
        ],
        [("7", "REQUEUED", 100, 200, 1), ("7", "COMPLETED", 220, 400, 1)],
    ),
    "an array task that the agent knows by its raw number": (
        [
            sighting("127", 100, 200),
            record("123_4", N1, alias="127", start=100, end=200, state="FAILED"),
            record("123_5", N2, alias="128", start=101, end=200, state="FAILED", gpus=1),
        ],
        [("123_4", "FAILED", 100, 200, 1), ("123_5", "FAILED", 101, 200, 1)],
    ),
    "an id that has wrapped": (
        [
            record("7", N1, time=-99 * DAY, start=-100 * DAY, state="RUNNING", gpus=4),
            sighting("7", 100, 200),
        ],
        [("7", "RUNNING", -100 * DAY, None, 4), ("7", "ENDED", 100, 200, 1)],
    ),
    "one id on two clusters, whose labels differ from the scheduler's names": (
        [
            sighting("7", 100, 200, cluster="north"),
            record("7", N1, cluster="a", start=100, end=200, state="FAILED"),
            record("7", N2, cluster="b", start=101, end=200, state="COMPLETED", gpus=4),
        ],
        [("7", "FAILED", 100, 200, 1), ("7", "COMPLETED", 101, 200, 4)],
    ),
    "an old record that comes after a newer one": (
        [
            record("7", time=150, submit=5, start=100, state="RUNNING", gpus=8),
            record("7", submit=5, start=100, end=200, state="TIMEOUT"),
        ],
        [("7", "TIMEOUT", 100, 200, 8)],
    ),
    "cancelled in the queue": (
        [
            record("7", time=9, submit=5, state="PENDING", gpus=8),
            record("7", submit=5, end=50, state="CANCELLED"),
        ],
        [("7", "CANCELLED", None, 50, 8)],
    ),
    "the agent is ahead of the scheduler": (
        [record("7", time=9, submit=5, state="PENDING"), sighting("7", 20, 50, ended=False)],
        [("7", "RUNNING", 20, None, 1)],
    ),
}


@pytest.mark.parametrize("few", [0, 99])
@pytest.mark.parametrize("case", CASES)
def test_reports_merge(tmp_path_factory, monkeypatch, case, few):
    monkeypatch.setattr(writer, "FEW_REPORTS", few)
    reports, expected = CASES[case]
    for order in permutations(reports):
        site = Site(tmp_path_factory.mktemp("data"))
        site.deliver(*order, order[0])
        assert site.attempts("job", "state", "start", "end", "gpus") == expected, order
        site.close()


@pytest.mark.parametrize("names", [("alice", "zoe"), ("zoe", "alice")])
@pytest.mark.parametrize("more", [{}, {"end": 150}, {"submit": 5}])
def test_the_later_record_corrects_the_earlier(site, names, more):
    fields = {"start": 100, "end": 200, "state": "COMPLETED"}
    first, second = ({"user": name, "account": name} for name in names)
    site.deliver(record("7", N1, **fields, **first), record("7", N1, **fields | more, **second))
    assert site.attempts("user", "account", "end") == [(names[1], names[1], more.get("end", 200))]
    site.deliver(record("7", N2, **fields, user="mia"))
    assert site.attempts("user") == [("mia",)]
    assert "submit" in more or site.ask("job", id="7")["hosts"] == ["n2"]


def test_a_record_that_says_it_is_older_corrects_nothing(site):
    fields = {"start": 100, "end": 200, "state": "COMPLETED"}
    site.deliver(
        record("7", time=900, user="a", **fields), record("7", time=300, user="z", **fields)
    )
    assert site.attempts("user") == [("a",)]


@pytest.mark.parametrize(
    ("state", "ended", "shown"),
    [("COMPLETED", True, "COMPLETED"), ("RUNNING", True, "ENDED"), ("FAILED", False, "RUNNING")],
)
def test_a_pushed_job_with_holds_keeps_its_end_state(site, state, ended, shown):
    job, host, _ = sighting("7", 100, 200, ended=ended, state=state)
    site.deliver((job, host, Source.PUSH))
    assert site.attempts("state") == [(shown,)]


def attempts_of_one_name(count):
    for number in range(count):
        start = 1000 * number
        yield record("pod", time=start - 40, submit=start - 50, state="PENDING")
        yield record("pod", N1, time=start + 9, submit=start - 50, start=start, state="RUNNING")
        yield sighting("pod", start, start + 30, ended=False)
        yield sighting("pod", start, start + 300)
        yield sighting("pod", start + 1, start + 300, host="n2")
        if number % 3:
            told = {"submit": start - 50, "start": start, "end": start + 300, "state": "FAILED"}
            yield record("pod", N1, **told)


def test_a_new_attempt_reads_only_those_near_it(site, monkeypatch):
    sizes, group = [], writer.group_reports
    monkeypatch.setattr(writer, "group_reports", lambda rs: sizes.append(len(rs)) or group(rs))
    for number in range(60):
        site.deliver(sighting("pod", 1000 * number, 1000 * number + 30, ended=False))
        site.deliver(sighting("pod", 1000 * number, 1000 * number + 300))
    assert len(site.attempts("job")) == 60
    assert max(sizes) <= writer.FEW_REPORTS


@pytest.mark.parametrize("seed", range(4))
def test_reading_only_near_reports_gives_the_same_attempts(tmp_path_factory, monkeypatch, seed):
    reports, found = list(attempts_of_one_name(9)), []
    random.Random(seed).shuffle(reports)
    for few in (0, 999):
        monkeypatch.setattr(writer, "FEW_REPORTS", few)
        site = Site(tmp_path_factory.mktemp("data"))
        site.deliver(*reports)
        found.append(site.attempts("state", "submit", "start", "end", "gpus"))
        site.close()
    assert (found[0], len(found[0])) == (found[1], 9)


def test_a_running_job_grows_and_a_silent_one_is_given_up(site):
    for seen in (30, 60):
        site.deliver(sighting("7", 0, seen, ended=False))
        assert site.attempts("duration_s", "allocated_gpu_hours") == [(seen, seen / HOUR)]
    with site.catalog.transaction():
        site.catalog[JobWriter].on_expiry(T0 + HOUR, 0)
    assert site.attempts("state") == [("UNKNOWN",)]
    site.deliver(sighting("7", 0, 2 * HOUR, ended=False))
    assert site.attempts("state") == [("RUNNING",)]


def test_an_attempt_is_chosen_by_number_or_time(site):
    site.deliver(*CASES["requeued"][0])
    assert site.ask("job", id="7")["attempt"] == 2
    assert site.ask("job", id="7", attempt=1)["state"] == "REQUEUED"
    assert site.ask("job", id="7", at=100)["wait_s"] == 100


@pytest.mark.parametrize("few", [0, 99])
def test_jobs_are_filtered_sorted_and_paged(site, monkeypatch, few):
    monkeypatch.setattr(jobs, "FEW", few)
    site.deliver(
        record("1", N1, submit=0, start=50, end=60, user="a'; --"),
        record("2", N2, submit=0, start=10, end=900, user="b"),
        record("3", time=5, submit=5),
    )

    def ids(**options):
        return "".join(job["job"] for job in site.ask("jobs", **options)["jobs"])

    assert (ids(), ids(sort="wait"), ids(sort="-wait")) == ("123", "213", "123")
    assert (ids(sort="wait", limit=2, page=2), ids(start=100)) == ("3", "2")
    assert all(sorted(ids(sort=sort, start=0)) == list("123") for sort in jobs.SORTS)
    assert ids(where=["user=a'; --", "user="]) == "13"
    assert ids(where="host=n2.example.org") == ids(scope=Scope("b")) == "2"
    with pytest.raises(BadInput, match="no job has the id '1'"):
        site.ask("job", Scope("b"), id="1")
    with pytest.raises(BadInput, match="cannot be filtered by 'team'"):
        ids(where="team=x")


@pytest.mark.parametrize(
    ("report", "message"),
    [
        (record("7", start=9, end=5), "job 7: it ends at .* before its start"),
        (record("7", end=5, gpus=-1), "gpus: expected int >= 0"),
        (record("7", time=5, start=-T0), "before the year 2000"),
        (record("7", {"n1": ["0"]}, end=5), r"hosts.n1\[0\]: expected int"),
        (sighting("7", 0, 5, share=1.5), "share: expected float <= 1"),
    ],
)
def test_a_wrong_job_names_its_cause(site, report, message):
    with pytest.raises(BadInput, match=message):
        site.deliver(report)

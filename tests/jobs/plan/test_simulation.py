"""The demo's jobs."""

import itertools
import json

import pytest

from fastcol.wire.records import Source
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.demo.fleet import hosts, partitions
from fastcol_server.demo.history import history, scheduler_history
from fastcol_server.demo.reports import agent_jobs, scheduler_records
from fastcol_server.features.jobs.tables.jobs import Jobs
from tests.processes import fastcol
from tests.rig import DAY, T0, Rig


@pytest.mark.parametrize("gpus", [8, 256])
def test_no_gpu_has_two_jobs_or_a_job_while_it_is_drained(gpus):
    for partition in partitions(hosts(gpus)):
        spans, work = {}, partition.work(T0, T0 + 120 * DAY)
        for job, (host, indexes) in ((j, place) for j in work for place in j.places.items()):
            for index in indexes:
                spans.setdefault((host, index), []).append((job.start, job.end))
        for drain, index in itertools.product(partition.drains(T0, T0 + 120 * DAY), range(8)):
            spans[drain.host, index].append((drain.start, drain.end))
        assert len(spans) == 8 * len(partition.hosts)
        assert all(
            a[1] <= b[0] for one in spans.values() for a, b in itertools.pairwise(sorted(one))
        )
        assert all(sum(map(len, job.places.values())) in (0, job.gpus) for job in work)
        assert len({job.id for job in work}) == len(work)


def test_reports_sent_as_time_passes_end_as_the_history_would(tmp_path):
    fleet, found = hosts(64), []
    for step in (3 * 3600, 2 * DAY):
        (folder := tmp_path / str(step)).mkdir()
        rig = Rig(folder)
        for start in range(T0, T0 + 2 * DAY, step):
            for host in fleet:
                rig.send(*agent_jobs(host, start, start + step), host=host.name)
            for partition in partitions(fleet):
                rig.send(*scheduler_records(partition, start, start + step), source=Source.SCRAPE)
        found.append({job.attempt for job in rig.catalog[Jobs].find(EVERYTHING, {})})
        rig.close()
    assert found[0] == found[1]
    assert {"RUNNING", "COMPLETED"} <= {attempt.state for attempt in found[0]}


@pytest.mark.slow
def test_the_history_has_each_kind_of_waste_and_what_a_plan_needs(tmp_path):
    rig, fleet = Rig(tmp_path), hosts(24)
    for host in fleet:
        for batch in history(host, rig.now):
            rig.pipeline.send(batch)
    rig.pipeline.send(scheduler_history(fleet[0].partition, rig.now))
    rig.store.seal_all()
    rig.close()
    [pool] = json.loads(fastcol("plan", "--data", tmp_path, "--format", "json").stdout)["pools"]
    assert pool["reclaim"]["gpu_hours"] > 0 and pool["forecast"]["months"]
    assert all(shares["unknown"] < 0.01 for shares in pool["bound"].values())
    assert all(pool["bound"][name]["bound"] for name in ("fp64", "memory_bandwidth"))

    rig.open()
    jobs = rig.catalog[Jobs].find(EVERYTHING, {}, most=10_000)
    rig.close()
    found = {(job.attempt.workflow, finding) for job in jobs for finding in job.findings}
    assert found >= {
        ("notebook", "idle"),
        ("policy-search", "idle_stretch"),
        ("docking", "unused_gpus"),
        ("screening", "fits_smaller"),
        ("coupled-run", "busy_not_working"),
        ("video-loader", "cpu_starved"),
    }

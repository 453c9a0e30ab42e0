"""What the simulated agents and scheduler say of the jobs in a range, as known at its end."""

from fastcol.wire.records import Hold, Job, Outage, Record, Scalar
from fastcol_server.demo.fleet import Host, host_name, model_of
from fastcol_server.demo.scheduler import GPUS_IN_HOST, Partition, Work
from fastcol_server.demo.workflows import IDLE

CPUS_FOR_GPU, MEMORY_FOR_GPU_MIB = 12, 120_000
_EXIT_CODES = {"FAILED": "1:0", "CANCELLED": "0:15", "OUT_OF_MEMORY": "0:125", "TIMEOUT": "0:15"}


def scheduler_name(partition: Partition) -> str:
    return f"sim-scheduler{partition.number + 1}"


def _identity(work: Work, partition: Partition, now: int) -> dict[str, Scalar]:
    model = model_of(partition.hosts[0])
    return {
        "cluster": model.cluster,
        "scheduler": "simulated",
        "user": work.user,
        "account": work.workflow.team,
        "partition": model.partition,
        "name": f"{work.workflow.name}-{work.id[-3:]}",
        "workflow": work.workflow.name,
        "start": work.start if work.places and work.start < now else None,
        "end": work.end if work.end < now else None,
    }


def agent_jobs(host: Host, start: int, end: int, since: int = 0) -> list[Record]:
    """Jobs submitted before `since` are left out."""
    return [_agent_job(host, work, end) for work in host.work(start, end) if work.submit >= since]


def _agent_job(host: Host, work: Work, now: int) -> Job:
    indexes, load, until = work.places[host.number], work.workflow.load, min(now, work.end)
    cpus, limit = CPUS_FOR_GPU * len(indexes), MEMORY_FOR_GPU_MIB * len(indexes)
    used = min(work.busy_gpus, len(indexes))
    busy_s = (min(until, work.busy_until) - work.start) * used / len(indexes)
    killed = work.state == "OUT_OF_MEMORY" and work.end < now
    totals = {
        "cpus": cpus,
        "mem_limit_mib": limit,
        "cpu_s": cpus * (load.cpu * busy_s + IDLE.cpu * (until - work.start - busy_s)),
        "cpu_throttled_s": 0.3 * busy_s * (load.cpu > 0.9),
        "io_stall_s": 0.004 * busy_s,
        "mem_peak_mib": limit if killed else 500 + 0.6 * load.memory * MEMORY_FOR_GPU_MIB * used,
        "oom_kills": int(killed),
        "used_gpus": used,
    }
    holds = [Hold("gpu", host.uuids[index], work.start, until, 1) for index in indexes]
    return Job(work.id, until, {**_identity(work, host.partition, now), **totals}, {}, holds)


def scheduler_records(partition: Partition, start: int, end: int, since: int = 0) -> list[Record]:
    return [
        *(
            _account(partition, work, end)
            for work in partition.work(start, end)
            if work.submit >= since
        ),
        *(
            Outage(host_name(drain.host), drain.start, min(end, drain.end), "drained", drain.reason)
            for drain in partition.drains(start, end)
        ),
    ]


def _account(partition: Partition, work: Work, now: int) -> Job:
    fields = _identity(work, partition, now)
    fields |= {
        "submit": work.submit,
        "state": work.state if fields["end"] else "RUNNING" if fields["start"] else "PENDING",
        "exit_code": _EXIT_CODES.get(work.state, "0:0") if fields["end"] else None,
        "gpus": work.gpus,
        "model": model_of(partition.hosts[0]).name,
        "nodes": -(-work.gpus // GPUS_IN_HOST),
        "cpus": CPUS_FOR_GPU * work.gpus,
    }
    places = work.places if fields["start"] else {}
    return Job(work.id, min(now, work.end), fields, {host_name(h): places[h] for h in places})

"""The simulated past: hourly rollups, then 30 s rollups, then single seconds."""

from collections.abc import Iterator

from fastcol.wire.records import Batch, Source
from fastcol_server.demo.fleet import Host
from fastcol_server.demo.readings import Sensors
from fastcol_server.demo.reports import agent_jobs, scheduler_name, scheduler_records
from fastcol_server.demo.scheduler import DAY_S, HOUR_S, Partition

HOURLY_S, WINDOWS_S, SECONDS_S = 90 * DAY_S, 26 * HOUR_S, 2 * HOUR_S


def first_second(now: int) -> int:
    return now - now % HOUR_S - HOURLY_S


def history(host: Host, now: int) -> Iterator[Batch]:
    sensors, hour = Sensors(host), now - now % HOUR_S
    start, windows, seconds = first_second(now), hour - WINDOWS_S, hour - SECONDS_S
    for records in (
        [*host.labels(start), *sensors.rollups(start, windows, HOUR_S)],
        sensors.rollups(windows, seconds, 30),
        [*sensors.samples(seconds, now), *agent_jobs(host, start, now, since=start)],
    ):
        yield Batch(host.name, Source.AGENT, records)


def scheduler_history(partition: Partition, now: int) -> Batch:
    start = first_second(now)
    records = scheduler_records(partition, start, now, since=start)
    return Batch(scheduler_name(partition), Source.SCRAPE, records)

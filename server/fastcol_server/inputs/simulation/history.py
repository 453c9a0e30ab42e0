"""The simulated past: hourly rollups, then 30 s rollups, then single seconds."""

from collections.abc import Iterator

from fastcol.wire.records import Batch, Source
from fastcol_server.inputs.simulation.fleet import DAY_S, Host
from fastcol_server.inputs.simulation.readings import Sensors

HOUR_S = 3600
HOURLY_S, WINDOWS_S, SECONDS_S = 90 * DAY_S, 2 * DAY_S, 2 * HOUR_S


def first_second(now: int) -> int:
    return now - now % HOUR_S - HOURLY_S


def history(host: Host, now: int) -> Iterator[Batch]:
    sensors, hour = Sensors(host), now - now % HOUR_S
    start, windows, seconds = first_second(now), hour - WINDOWS_S, hour - SECONDS_S
    for records in (
        [*host.labels(start), *sensors.rollups(start, windows, HOUR_S)],
        sensors.rollups(windows, seconds, 30),
        sensors.samples(seconds, now),
    ):
        yield Batch(host.name, Source.AGENT, records)

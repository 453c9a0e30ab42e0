"""Simulated agents and schedulers: a connection for each, speaking the real protocol."""

import asyncio
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from fastcol.errors import FastcolError
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol.wire.local import connect_local
from fastcol.wire.records import Batch, Record, Source, Status
from fastcol_server.demo.fleet import Host, hosts, partitions
from fastcol_server.demo.readings import Sensors
from fastcol_server.demo.reports import agent_jobs, scheduler_name, scheduler_records

SEND_EVERY_S = 5
JOBS_EVERY_S = 30
CATCH_UP_S = 600

Records = Callable[[int, int], list[Record]]  # those of a range; each follows the one before


def _now_and_then(records: Records) -> Records:
    def when_due(start: int, end: int) -> list[Record]:
        due = start // JOBS_EVERY_S != end // JOBS_EVERY_S
        return records(start - JOBS_EVERY_S, end) if due else []

    return when_due


def _agent_records(host: Host) -> Records:
    sensors, jobs = Sensors(host), _now_and_then(partial(agent_jobs, host))
    return lambda start, end: [*sensors.samples(start, end), *jobs(start, end)]


async def _sender(
    server: str, name: str, source: Source, make: Records, start: int, phase: float
) -> None:
    frames = FrameReader()
    reader, writer = await asyncio.open_unix_connection(sock=connect_local(server))

    async def exchange(frame: Frame, expected: FrameType) -> None:
        writer.write(frame.encode())
        while (answer := next(iter(frames), None)) is None:
            if not (data := await reader.read(65_536)):
                raise ConnectionResetError
            frames.feed(data)
        if answer.type != expected:
            raise FastcolError(f"{name}: the server answered {answer.body.decode()}")

    with closing(writer):
        await exchange(Frame(FrameType.HELLO, 0, Body.of({"host": name})), FrameType.WELCOME)
        while True:
            now = int(time.time())
            if (end := min(now, start + CATCH_UP_S)) > start:
                records = [*make(start, end), Status(now, {"state": "simulated"})]
                body = Batch(name, source, records).encode()
                await exchange(Frame(FrameType.BATCH, 1, body), FrameType.STORED)
                start = end
            await asyncio.sleep((phase - time.time()) % SEND_EVERY_S)


async def _fleet(server: str, gpus: int, start: int) -> None:
    fleet = hosts(gpus)
    senders = [(host.name, Source.AGENT, _agent_records(host)) for host in fleet]
    senders += [
        (scheduler_name(one), Source.SCRAPE, _now_and_then(partial(scheduler_records, one)))
        for one in partitions(fleet)
    ]
    await asyncio.gather(
        *(
            _sender(server, *sender, start, SEND_EVERY_S * place / len(senders))
            for place, sender in enumerate(senders)
        )
    )


def send_fleet(server: str, gpus: int, start: int) -> None:
    with suppress(ConnectionError):
        asyncio.run(_fleet(server, gpus, start))

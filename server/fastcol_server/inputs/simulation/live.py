"""Simulated agents: a connection for each host, speaking the real protocol."""

import asyncio
import sys
import time
from contextlib import closing, suppress

from fastcol.cli.values import Address, address
from fastcol.errors import FastcolError
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType
from fastcol.wire.records import Batch, Source, Status
from fastcol_server.inputs.simulation.fleet import Host, hosts
from fastcol_server.inputs.simulation.readings import Sensors

SEND_EVERY_S = 5
CATCH_UP_S = 600


async def _agent(server: Address, host: Host, start: int, phase: float) -> None:
    sensors, frames = Sensors(host), FrameReader()
    reader, writer = await asyncio.open_connection(*server)

    async def exchange(frame: Frame, expected: FrameType) -> None:
        writer.write(frame.encode())
        while (answer := next(iter(frames), None)) is None:
            if not (data := await reader.read(65_536)):
                raise ConnectionResetError
            frames.feed(data)
        if answer.type != expected:
            raise FastcolError(f"{host.name}: the server answered {answer.body.decode()}")

    with closing(writer):
        await exchange(Frame(FrameType.HELLO, 0, Body.of({"host": host.name})), FrameType.WELCOME)
        while True:
            now = int(time.time())
            if (end := min(now, start + CATCH_UP_S)) > start:
                records = [*sensors.samples(start, end), Status(now, {"state": "simulated"})]
                body = Batch(host.name, Source.AGENT, records).encode()
                await exchange(Frame(FrameType.BATCH, 1, body), FrameType.STORED)
                start = end
            await asyncio.sleep((phase - time.time()) % SEND_EVERY_S)


async def _fleet(server: Address, gpus: int, start: int) -> None:
    fleet = hosts(gpus)
    await asyncio.gather(
        *(_agent(server, host, start, SEND_EVERY_S * host.number / len(fleet)) for host in fleet)
    )


if __name__ == "__main__":
    with suppress(ConnectionError):
        asyncio.run(_fleet(address(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])))

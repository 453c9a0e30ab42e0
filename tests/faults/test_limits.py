"""Past a limit comes a quick and clear refusal, and other senders go on."""

import asyncio
import re
import resource
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.frames import HEADER, Frame, FrameType
from fastcol.wire.records import Batch, Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import INGEST_SOCKET, Folder
from fastcol_server.core.util import deadline
from tests.processes import Server, patched
from tests.rig import T0, labels, samples
from tests.sockets import HELLO, batch_frame, frames_from


def test_the_manual_states_every_limit():
    text = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    stated = {
        name: int(n.replace(",", "")) for n, name in re.findall(r"\| ([\d,]+) \| `(\w+)`", text)
    }
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


@pytest.mark.parametrize(
    ("limit", "record", "message"),
    [
        ("ENTITIES_ON_HOST", lambda n: samples([1], entity=f"GPU-{n}"), "limit of 3 entities"),
        ("ENTITIES_ON_HOST", lambda n: labels(n), "limit of 3 entities"),
        ("LABEL_CHANGES", lambda n: labels(time=T0 + n, step=str(n)), "limit of 3 changes"),
        ("CUSTOM_METRICS_OF_HOST", lambda n: samples([1], metric=f"m{n}"), "limit of 3 new custom"),
    ],
)
def test_one_senders_excess_is_refused(rig, monkeypatch, limit, record, message):
    monkeypatch.setattr(limits, limit, 3)
    rig.send(*map(record, range(3)))
    with pytest.raises(BadInput, match=message):
        rig.send(record(3))
    rig.send(record(3)._replace(entity="GPU-other"), host="n2")


def test_a_query_ends_at_its_deadline(rig):
    rig.send(samples([1]))
    with deadline.within(0), pytest.raises(BadInput, match="over the limit of 0 s"):
        rig.query("temp")
    assert rig.figures("temp")["mean"] == [1]


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    program = patched(
        "limits.CONNECTIONS, limits.UNFINISHED_BYTES, limits.SILENCE_S = 5, 500_000, 1"
    )
    with Server(tmp_path_factory.mktemp("data"), program=program) as server:
        yield server
        server.send(Batch("n1", Source.AGENT, [samples([1])]))


def last_words(connection):
    return [*frames_from(connection)][-1].body.decode()["reason"]


def test_too_many_connections_and_silent_ones(strict):
    with ExitStack() as stack:
        crowd = [stack.enter_context(socket.create_connection(strict.address)) for _ in range(6)]
        assert "limit of 5 connections" in last_words(crowd[-1])
        assert "no HELLO came" in last_words(crowd[0])


def test_frames_that_never_end_cannot_fill_the_memory(strict):
    with socket.create_connection(strict.address) as connection:
        connection.sendall(HELLO + HEADER.pack(b"FC", 1, 3, 0, 1 << 20, 0) + bytes(500_000))
        assert "too many large frames" in last_words(connection)


def test_a_client_that_never_reads_is_cut_off_while_others_go_on(strict):
    # Long refusals, over the socket with the smaller buffers, so that those fill up soon.
    noisy = batch_frame(1, samples([1], metric="m" * 250)._replace(values=[["x"]]))
    with Folder(strict.data, FEATURES).connect(INGEST_SOCKET) as deaf:
        deaf.settimeout(60)
        deaf.sendall(HELLO)
        with pytest.raises(ConnectionError):
            for round_ in range(20_000):
                deaf.sendall(noisy * 64)
                if round_ % 16 == 0:
                    assert strict.send(Batch("n2", Source.AGENT, [samples([1])]))["rejected"] == 0


@pytest.mark.slow
def test_4096_gpus_reconnect_at_once(tmp_path):
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)

    async def host(server, name):
        gpus = [f"GPU-{name}-{index}" for index in range(8)]
        backlog = [[labels(gpu, gpu=gpu[-1]) for gpu in gpus]]
        backlog += ([samples([50] * 5, T0 + 5 * n, entity=gpu) for gpu in gpus] for n in range(6))
        reader, writer = await asyncio.open_connection(*server.address)
        writer.write(HELLO + b"".join(batch_frame(n, *b, host=name) for n, b in enumerate(backlog)))
        writer.write_eof()
        answers = await reader.read()
        writer.close()
        return all(Frame(FrameType.STORED, n).encode() in answers for n in range(len(backlog)))

    async def fleet(server):
        return await asyncio.gather(*(host(server, f"n{number}") for number in range(512)))

    with Server(tmp_path) as server:
        assert all(asyncio.run(fleet(server)))
        assert server.get("query", metric="temp", step="total")["series"][0]["seconds"] == [
            4096 * 30
        ]

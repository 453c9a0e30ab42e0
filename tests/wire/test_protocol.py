import ast
import random
import re
import socket
import subprocess
import sys
from array import array
from pathlib import Path

import lz4.frame
import pytest

from examples import sender
from fastcol import limits
from fastcol.errors import BadInput
from fastcol.metrics import METRICS, MISSING
from fastcol.wire._packed import pack, unpack
from fastcol.wire.frames import HEADER, Body, Frame, FrameReader, FrameType
from fastcol.wire.receiving import Receiver
from fastcol.wire.records import Batch, Samples, Source
from tests.processes import Server

UUID = "GPU-5fd4f087-86f3-7a43-b711-4771313afc50"
DOCS = Path(__file__).parents[2] / "docs"
GOLDEN = re.findall(r"```hex\n(.*?)```", (DOCS / "protocol.md").read_text(), re.S)
HELLO, PLAIN, PACKED, BITS, STORED = map(bytes.fromhex, GOLDEN)


def decoded(data):
    reader = FrameReader()
    reader.feed(data)
    return list(reader)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("data")) as server:
        yield server


def test_the_golden_frames_mean_what_the_manual_says(server):
    with socket.create_connection(server.address) as connection:
        assert sender.exchange(connection, HELLO)[1]["window"] == limits.UNANSWERED_BATCHES
        connection.sendall(PLAIN)
        assert connection.recv(16, socket.MSG_WAITALL) == STORED
        assert sender.exchange(connection, PACKED) == (FrameType.STORED, {})
    first, second = server.get("query", metric="gpu_util", step=1, by="gpu", where="host=n1")[
        "series"
    ]
    assert first["mean"] == [99, None, 100] + [None] * 27
    assert second["mean"] == [99, None] + [100] * 28


def test_the_example_stands_alone_and_its_data_arrives(server):
    nodes = list(ast.walk(ast.parse(Path(sender.__file__).read_text())))
    names = {a.name for node in nodes if isinstance(node, ast.Import) for a in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert names - sys.stdlib_module_names == {"msgpack", "lz4.block"}
    subprocess.run([sys.executable, sender.__file__, server.listen], check=True)
    metrics = "gpu_util,power,example.queue_depth"
    answer = server.get("query", metric=metrics, step="total", where="host=example")
    figures = [(*series["mean"], *series["seconds"]) for series in answer["series"]]
    assert figures == [(29.5, 60), (250.5, 59), (0.875, 60)]


def test_the_example_gives_up_on_a_refusal(server):
    with pytest.raises(SystemExit, match=r"refused for good: record 0: .* before the year 2000"):
        sender.deliver(server.address, "example", [[1, "gpu", 0, 5, 1, 1, ["temp"], [[1]]]])


def test_the_manual_lists_the_metric_table():
    text = (DOCS / "metrics.md").read_text()
    for m in METRICS:
        assert f"| {m.id} | `{m.name}` | {m.title} | {m.unit} | {1 / m.scale:g} |" in text


def test_packing_agrees_with_the_example():
    chance = random.Random(1)
    for _ in range(200):
        rows, size = chance.randint(1, 9), 2 ** chance.randint(1, 61)
        columns = [[chance.choice([None, chance.randint(-size, size)]) for _ in range(rows)]] * 2
        flat = array("q", (MISSING if v is None else v for column in columns for v in column))
        assert unpack(pack(flat, rows), 2, rows) == flat
        assert unpack(sender.pack(columns), 2, rows) == flat


def test_the_golden_bit_packed_values():
    values = array("q", [9900, MISSING, 10_000, 9700, 61, 61, 61, 61])
    assert pack(values, 4) == BITS
    assert unpack(BITS, 2, 4) == values


def test_bit_packing_takes_any_values_and_refuses_any_cut():
    chance = random.Random(2)
    for bits in [*range(65)] * 4:
        rows, step = chance.randint(1, 40), chance.choice([1, 1, 100]) if bits < 50 else 1
        pool = [step * (chance.getrandbits(bits) - 2**bits // 2) for _ in range(rows)]
        pool += chance.choice([[], [MISSING], [MISSING + 1, 2**63 - 1]])
        values = array("q", chance.choices(pool, k=3 * rows))
        packed = pack(values, rows)
        assert unpack(packed, 3, rows) == values
        for wrong in (packed[: chance.randrange(len(packed))], packed + b"\0"):
            with pytest.raises(ValueError, match="are not 3 columns"):
                unpack(wrong, 3, rows)


@pytest.mark.parametrize(
    ("entity", "is_short"),
    [(UUID, True), (UUID.upper(), False), (UUID[:-1] + "g", False), ("MIG" + UUID[3:], False)],
)
def test_a_uuid_travels_as_sixteen_bytes_and_other_ids_as_they_are(entity, is_short):
    body = Batch("n1", Source.PUSH, [Samples("gpu", entity, 0, 1, 1, [1], b"")]).encode()
    assert body.decode()[2][0][2] == entity
    assert (b"\xd8\1" + bytes.fromhex(UUID[4:].replace("-", "")) in body.data) == is_short


def test_frames_arrive_whole_however_the_bytes_are_cut():
    reader, frames = FrameReader(), []
    for byte in HELLO + PACKED + STORED + PLAIN[:-1]:
        reader.feed(bytes([byte]))
        frames += reader
    assert [frame.encode() for frame in frames] == [HELLO, PACKED, STORED]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (Body(lz4.frame.compress(b"\x90"), 1), "raw LZ4 block"),
        (Body(lz4.block.compress(b"\x90" * 99), 99), "no size prefix"),
        (Body(b"\x93\x01"), "not one msgpack value"),
        (Body(b"\x01\x02"), "not one msgpack value"),
        (Body(b"\x91" * 100_000), "not one msgpack value"),
        (Body(b"\xdd\xff\xff\xff\xff"), "not one msgpack value"),
    ],
)
def test_a_wrong_body_names_its_cause(body, message):
    with pytest.raises(BadInput, match=message):
        body.decode()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PLAIN, "first frame must be HELLO"),
        (HELLO + HELLO, "not frames of type 1"),
        (HEADER.pack(b"FC", 2, 1, 0, 0, 0), "version 2 is unknown; this side speaks 1"),
        (HELLO + HEADER.pack(b"FC", 1, 3, 0, 2**31, 0), "over the limit"),
        (HELLO + HEADER.pack(b"FC", 1, 3, 0, 1, 2**31), "unpacks to 2147483648 bytes"),
    ],
)
def test_a_broken_protocol_ends_with_an_error_frame(data, message):
    written = bytearray()
    receiver = Receiver(written.extend, lambda: 0)
    assert list(receiver.receive(data + PLAIN)) == list(receiver.receive(PLAIN)) == []
    last = decoded(written)[-1]
    assert last.type == FrameType.ERROR and message in last.body.decode()["reason"]


def test_the_window_holds_batches_back_until_answers_make_room():
    receiver, window = Receiver(lambda _: None, lambda: 0), limits.UNANSWERED_BATCHES
    data = b"".join(Frame(FrameType.BATCH, n).encode() for n in range(window + 2))
    assert len(list(receiver.receive(HELLO + data))) == window
    receiver.answer(3, FrameType.STORED)
    assert [frame.sequence for frame in receiver.receive(b"")] == [window]

"""Mutated input may be refused with a message, and must do nothing worse."""

import argparse
import contextlib
import gzip
import json
import os
import random
from array import array

import msgpack
import pytest

from fastcol.agent import spool
from fastcol.agent.encoded_batch import EncodedBatch, Priority
from fastcol.errors import BadInput
from fastcol.wire._packed import pack
from fastcol.wire.frames import Body, Frame, FrameType
from fastcol.wire.receiving import Receiver
from fastcol.wire.records import Batch, Event, Outage, Rollups, Samples, Source, Status
from fastcol_server.app.features import FEATURES
from fastcol_server.core.cli import importing
from fastcol_server.core.importer.formats import all_readers, read_input
from fastcol_server.core.importer.hosts import read_hosts
from fastcol_server.core.importer.reader import Input
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.request import Query
from fastcol_server.core.storage.embedded import journal
from fastcol_server.core.storage.embedded.chunks import ChunkReader, write_chunks
from fastcol_server.features.jobs.plan.candidates_file import candidate_parameters
from tests.rig import T0, labels, samples
from tests.site import Site, sighting

ROUNDS = int(os.environ.get("FASTCOL_FUZZ_ROUNDS", "150"))
TOKENS = [b"\0", b"\xff" * 9, b"\x7f", b"-", b",", b"|", b'"', b"\n", b"9" * 25, b"1e999", b"nan"]
LOGS = [
    "timestamp, index, uuid, utilization.gpu [%], power.draw [W], clocks_event_reasons.active\n"
    + "".join(f"2025/01/08 00:00:0{s}.1, 0, GPU-a, {s} %, 7{s}.5 W, 0x04\n" for s in range(9)),
    "#Date Time gpu pwr sm\n#YYYYMMDD HH:MM:SS Idx W %\n"
    + "".join(f"20250108 00:00:0{s} 0 7{s} -\n" for s in range(9)),
    "timestamp,gpu,power_w,sm_active,energy_mj\n"
    + "".join(f"{T0 + s}.5,1,70,0.{s},{s}000\n" for s in range(9)),
    "JobID|User|Account|State|Submit|Start|End|AllocTRES|NodeList\n"
    + "".join(
        f"7_{n}|u|a|FAILED|2025-01-08T00:00:00|2025-01-08T00:01:00|Unknown|gres/gpu=2|n[1-3,7]\n"
        for n in range(4)
    ),
    f"job,user,submit,start,end,gpus,hosts\n1,u,{T0},{T0 + 5},{T0 + 9},0.5,n1\n",
    json.dumps({"jobs": [{"job_id": 1, "time": {"submission": T0, "start": T0, "end": T0 + 9}}]}),
]


def mutations(seeds):
    chance = random.Random(os.environ.get("FASTCOL_FUZZ_SEED", "1"))
    for _ in range(ROUNDS):
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.choice([1, 1, 2, 8])):
            at, other = (chance.randrange(len(data) + 1) for _ in range(2))
            new = chance.choice(
                [chance.randbytes(1)] * 3 + [chance.choice(TOKENS), data[other:][:20]]
            )
            data[at : at + chance.choice([len(new), len(new), 0, 7, len(data)])] = new
        yield bytes(data)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()


def records():
    chance = random.Random(1)
    noise = [chance.randrange(90) for _ in range(200)]
    return [
        labels(gpu="0"),
        Samples("gpu", "GPU-a", T0, 1, 100, [15, 12], pack(array("q", noise), 100)),
        samples(sorted(noise), metric="energy", interval=2),
        samples([0.5, None, -2.25], metric="custom"),
        Rollups("gpu", 0, T0, 1, 30, 1, ["temp"], [[30], [1], [3], [60], [None]]),
        Event("gpu", "GPU-a", T0, "xid", "", {"xid": 79}),
        sighting("7", 0, 99, user="u", cpus=2)[0],
        Outage("n1", T0, T0 + 9, "down", ""),
        Status(T0, {"state": "sampling"}),
    ]


def read_everything(site):
    for step, end in ((1, 400), (30, 600), (3600, 3600)):
        metrics = ["temp", "power", "energy", "custom"]
        site.planner.run(Query(metrics, T0, T0 + end, step), EVERYTHING).as_json()


def test_frames_and_batches(site):
    site.send(*records())
    bodies = [Batch("n1", Source.AGENT, [record]).encode() for record in records()]
    plain = [msgpack.packb(body.decode()) for body in bodies]
    answers = site.pipeline.submit([Body(data) for data in mutations(plain)])
    assert {answer.type for answer in answers} == {FrameType.STORED, FrameType.REFUSED}
    hello = Frame(FrameType.HELLO, 0, Body.of({})).encode()
    for data in mutations([hello + Frame(FrameType.BATCH, 1, body).encode() for body in bodies]):
        frames = Receiver(lambda _: None, lambda: 0).receive(data)
        site.pipeline.submit([frame.body for frame in frames])
    site.store.seal_all()
    read_everything(site)
    site.ask("jobs")
    site.ask("usage", start=0, end=3600)


@pytest.mark.parametrize("tier", [1, 30, 3600])
def test_chunks_whose_checksum_is_right(site, tier):
    site.send(*records())
    site.store.seal_all()
    with ChunkReader(site.store._environments) as chunks:
        chunk = chunks.get(tier, T0, 1)
    for data in mutations([chunk]):
        write_chunks(site.store._environments, tier, {(T0, 1): data}, 0)
        read_everything(site)
    write_chunks(site.store._environments, tier, {(T0, 1): chunk}, 0)
    assert site.figures("power", T0, T0 + 100)["seconds"] == [100]


def test_the_journal_gives_only_what_was_written(site):
    for record in records()[1:5]:
        site.send(record)
    [path] = journal.segments(site.folder / "journal")
    written = list(journal.replay(path, pytest.fail))
    for data in mutations([path.read_bytes()]):
        path.write_bytes(data)
        assert all(entry in written for entry in journal.replay(path, lambda *_: None))


def test_the_spool_gives_only_what_was_written():
    parcels = [
        EncodedBatch(Priority.NOTES, 1, Batch("n1", Source.AGENT, [r]).encode()) for r in records()
    ]
    for data in mutations([b"".join(map(spool.encode, parcels))]):
        assert set(spool.decode(data, Priority.NOTES)[0]) <= set(parcels)


@pytest.mark.parametrize("log", LOGS, ids=range(len(LOGS)))
def test_imported_files(site, log):
    parser = argparse.ArgumentParser()
    importing.configure(parser)
    args = parser.parse_args(["-", "--tz", "UTC", "--host", "n1"])
    options, readers = importing._options(args), all_readers(FEATURES)
    path, stored, site.now = site.folder / "log", 0, options.now
    for data in mutations([log.encode()] * 9 + [gzip.compress(log.encode(), mtime=0)]):
        path.write_bytes(data)
        batches = []
        with (
            contextlib.suppress(BadInput),
            Input(str(path), options, batches.append, args) as source,
        ):
            read_input(source, readers)
            stored += 1
        answers = site.pipeline.submit([batch.encode() for batch in batches])
        assert all(answer.type == FrameType.STORED for answer in answers), (data, answers)
    assert stored


@pytest.mark.parametrize(
    ("read", "text"),
    [
        (read_hosts, b"host,rack,from\nn1,r1,\nn1,r2,2025-01-08\n"),
        (candidate_parameters, b"name,memory_gib,price,power_w,speedup\nX,141,30000,700,1.4\n"),
    ],
)
def test_site_files(tmp_path, read, text):
    results = []
    for data in mutations([text]):
        (tmp_path / "sheet.csv").write_bytes(data)
        with contextlib.suppress(BadInput):
            results.append(read(tmp_path / "sheet.csv"))
    assert results

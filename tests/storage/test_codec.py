import contextlib
import random

import msgpack
import pytest

from fastcol.errors import FastcolError
from fastcol_server.core.storage.codec import self_check
from fastcol_server.core.storage.codec._codec import decode_column, encode_column
from fastcol_server.core.storage.codec._entries import pack_series
from fastcol_server.core.storage.codec._grid import Grid
from fastcol_server.core.storage.codec._samples import SampleTable
from fastcol_server.core.storage.embedded.chunks import ChunkReader
from fastcol_server.core.storage.embedded.store import EmbeddedStore, open_reader
from fastcol_server.core.storage.embedded.verify import verify_store
from fastcol_server.core.storage.interface import Series
from tests.rig import T0, samples

SHAPES = {
    "constant": lambda chance, i: 81_559,
    "huge constant": lambda chance, i: -(2**63),
    "whole percent": lambda chance, i: 100 * chance.randint(90, 100),
    "noise": lambda chance, i: int(chance.gauss(40_000, 900)),
    "levels": lambda chance, i: chance.choice([345, 1755, 1980, 1980, 1980]),
    "counter": lambda chance, i: 10**12 + 650 * i + chance.randrange(9),
    "rare spike": lambda chance, i: 2**40 * (chance.random() < 0.01),
    "any": lambda chance, i: chance.getrandbits(64) - 2**63,
    "extremes": lambda chance, i: chance.choice([-(2**63), 2**63 - 1, 0, -1]),
}


@pytest.mark.parametrize("effort", ["fast", "small", "floats"])
@pytest.mark.parametrize("shape", SHAPES)
def test_columns_come_back_exactly(shape, effort):
    chance = random.Random(shape)
    for count in [*range(1, 60), *[600] * 20, 5000]:
        values = [SHAPES[shape](chance, i) for i in range(count)]
        assert decode_column(encode_column(values, effort), count).tolist() == values


def test_a_common_step_costs_nothing():
    chance = random.Random(1)
    whole = [chance.randint(0, 100) for _ in range(600)]
    hundredths = encode_column([100 * value for value in whole], "small")
    assert len(hundredths) <= len(encode_column(whole, "small")) + 2


def test_noise_takes_little_more_than_its_entropy():
    chance = random.Random(2)
    values = [round(chance.gauss(5000, 16)) for _ in range(600)]  # 6.05 bits each
    assert len(encode_column(values, "small")) * 8 / 600 < 6.7


def test_a_column_that_follows_another_costs_little_and_can_be_read_alone(rig):
    chance = random.Random(4)
    sent = [chance.randrange(50_000) for _ in range(600)]
    received = [value * 9 // 10 + chance.randrange(3) for value in sent]
    rig.send(samples(sent, metric="nvlink_tx"), samples(received, metric="nvlink_rx"))
    rig.send(samples(sent, metric="nvlink_tx", entity="GPU-b"))
    rig.store.seal_all()
    with ChunkReader(rig.store._environments) as chunks:
        both, alone = (len(chunks.get(1, T0, entity)) for entity in (1, 2))
    assert both < 1.6 * alone
    assert rig.figures("nvlink_rx", step=1)["mean"] == received


def test_mangled_chunks_raise_or_decode_but_never_crash(rig):
    chance = random.Random(3)
    for metric in ("temp", "energy", "custom"):
        rig.send(samples([chance.choice([None, *range(90)]) for _ in range(500)], metric=metric))
    rig.store.seal_all()
    with ChunkReader(rig.store._environments) as chunks:
        stored = {tier: chunks.get(tier, T0, 1) for tier in (1, 30, 3600)}
    refused = 0
    for _ in range(3000):
        tier = chance.choice(list(stored))
        data = bytearray(stored[tier][: chance.choice([None, chance.randrange(1, 30)])])
        data[chance.randrange(min(len(data), 60))] = chance.randrange(256)
        refused += 1
        with contextlib.suppress(ValueError):
            (SampleTable(T0, bytes(data)) if tier == 1 else Grid(T0, tier, bytes(data))).summary()
            refused -= 1
    assert 300 < refused < 3000


def test_a_journal_entry_is_what_msgpack_would_write():
    chance = random.Random(1)
    numbers = [0, -1, *(2**bits + off for bits in (7, 8, 16, 32, 62) for off in (-1, 0))]
    layouts = [(1, 2, 3), [300, 70_000], tuple(range(40))]
    for count in (0, 1, 15, 16, 200):
        series = [
            Series(
                *chance.choices(numbers, k=6),
                chance.choice([None, [1, 2, 1]]),
                chance.choice([*layouts, [chance.randrange(99)]]),
                chance.randbytes(chance.choice([0, 255, 256, 65_535, 65_536])),
            )
            for _ in range(count)
        ]
        assert pack_series(series) == msgpack.packb(series)


@pytest.mark.parametrize("fault", ["[0] * count", "signal.raise_signal(signal.SIGFPE)"])
def test_a_build_that_decodes_wrongly_or_dies_opens_no_store(tmp_path, monkeypatch, fault):
    """A stand-in for a miscompiled codec, put in place as each new process starts."""
    (tmp_path / "sitecustomize.py").write_text(
        "import signal; from fastcol_server.core.storage.codec import _codec\n"
        f"_codec.decode_column = lambda stored, count: {fault}"
    )
    monkeypatch.syspath_prepend(tmp_path)
    self_check.require_sound_codec.cache_clear()
    for use in (EmbeddedStore, open_reader, verify_store):
        with pytest.raises(FastcolError, match=r"self-check.*another compiler"):
            use(tmp_path)

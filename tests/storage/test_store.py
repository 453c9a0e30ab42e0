"""Sealing, expiry and recovery in the embedded store, and what of it holds for every store."""

import errno
import os
import random
from contextlib import closing

import numpy as np
import pytest

from fastcol.errors import FastcolError, Unavailable
from fastcol_server.core.storage.embedded import chunks, journal, sealing
from fastcol_server.core.storage.embedded import store as embedded
from fastcol_server.core.storage.embedded.store import open_reader
from fastcol_server.core.storage.embedded.verify import verify_store
from fastcol_server.core.storage.interface import SPAN, Retention
from tests.rig import DAY, T0, on_every_store, samples


def files(rig, folder):
    return sorted(path.name for path in (rig.folder / folder).glob("*") if "lock" not in path.name)


def test_a_block_is_sealed_once_it_is_over_and_its_journal_then_goes(rig):
    for second in range(0, 780, 5):
        rig.now = T0 + second + 5
        rig.send(samples([second % 100] * 5, T0 + second))
        rig.store.maintain()
        assert bool(files(rig, "1s")) == (rig.now >= T0 + 675)
    assert rig.store.head.open_ranges() == [(T0 + 600, T0 + 1200)]
    assert len(files(rig, "journal")) == 3
    rig.restart()
    assert rig.figures("temp")["seconds"] == [780]


def test_slices_of_sealing_grow_when_they_come_seldom(rig, monkeypatch):
    monkeypatch.setattr(embedded, "SLICE_CHUNKS", 2)
    rig.send(*(samples([1], entity=f"GPU-{gpu}") for gpu in range(32)))
    rig.now += 60
    assert rig.store.maintain() and rig.store.head.entities == 30
    rig.store._sliced_at -= 101  # a sixth of a block, in which twice a sixth is owed
    assert rig.store.maintain() and rig.store.head.entities == 20


def test_a_full_head_is_sealed_early(rig):
    rig.store._head_bytes_max = 2000
    for block in range(20):
        rig.send(samples(range(100), T0 + 600 * block))
        assert rig.store.head.size_bytes < 2500
    assert rig.figures("temp")["seconds"] == [2000]


def test_chunks_of_every_size_come_back_whole_and_leave_no_old_parts(rig):
    environments, chance = rig.store._environments, random.Random(1)
    for size in (20_000, 1, 783, 784, 3700, 4073, 4074, 8169, 8170, 5):
        chunk = chance.randbytes(size)
        chunks.write_chunks(environments, 1, {(T0, 7): chunk}, 0)
        with chunks.ChunkReader(environments) as reader:
            assert reader.get(1, T0, 7) == chunk
            assert len(reader.raw(1, T0, 7)) == size + chunks.HEADER.size


@pytest.mark.parametrize("writes_before_the_crash", range(3, 7))
def test_a_crash_between_tiers_loses_and_doubles_nothing(rig, monkeypatch, writes_before_the_crash):
    rig.send(samples([10] * 100))
    rig.store.seal_all()
    rig.send(samples([30] * 100, T0 + 100))
    left = iter(range(writes_before_the_crash))

    def counted(write):
        return lambda *args: (next(left), write(*args))

    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(sealing, "write_chunks", counted(sealing.write_chunks))
        patch.setattr(sealing, "record_changes", counted(sealing.record_changes))
        rig.store.seal_all()
    for change in (rig.restart, lambda: rig.store.seal_all()):
        change()
        for step in (1, 30, 3600):
            assert sum(rig.figures("temp", T0, T0 + 3600, step)["seconds"]) == 200


@on_every_store
def test_an_old_log_stays_for_the_retention_after_it_arrived(rig):
    rig.now = T0 + 500 * DAY
    rig.send(samples([1] * 60))
    rig.store.seal_all()
    rig.now += 99 * DAY
    rig.send(samples([1] * 60))  # the same again is not new data
    rig.store.seal_all()
    rig.store.expire(Retention(free_bytes_min=0))
    assert [use.start for use in rig.store.tier_use().values()] == [T0, T0, T0]
    rig.now += 2 * DAY
    rig.store.expire(Retention(free_bytes_min=0))
    assert [use.start for use in rig.store.tier_use().values()] == [None, None, T0]
    assert [notice.name for notice in rig.store.take_notices()] == ["expired"] * 2
    assert rig.figures("temp")["seconds"] == [60]


@pytest.mark.parametrize(("windows_kept", "width"), [(999 * DAY, 30), (DAY, 3600)])
@on_every_store
def test_late_data_fills_only_empty_windows_once_the_finer_tier_has_gone(rig, windows_kept, width):
    rig.send(samples([10] * 30))
    rig.store.seal_all()
    rig.now += 20 * DAY
    rig.store.expire(Retention(DAY, windows_kept, 999 * DAY, 0))
    for late in (samples([90] * 5), samples([70] * 5, T0 + width), samples([90] * 30)):
        rig.send(late)
        for change in (lambda: None, rig.store.seal_all):
            change()
            assert rig.figures("temp", T0, T0 + width)["mean"] == [10]
    assert rig.figures("temp", T0, T0 + 2 * width, width)["mean"] == [10, 70]
    assert rig.figures("temp", T0, T0 + 1)["mean"] == [pytest.approx(10)]


def test_only_a_budget_takes_past_days_of_seconds_and_it_says_so(rig):
    rig.now = T0 + DAY + 100
    rig.send(samples([1] * 30), samples([1] * 30, T0 + DAY))
    rig.store.seal_all()
    rig.store.expire(Retention(free_bytes_min=2**60, bytes_max=1 << 30))
    assert len(files(rig, "1s")) == 2
    rig.store.expire(Retention(bytes_max=1))
    assert files(rig, "1s") == ["2025-01-09.mdb"]
    assert [notice.name for notice in rig.store.take_notices()] == ["disk_pressure"]
    assert rig.figures("temp", T0, T0 + 30)["seconds"] == [30]


def test_a_flipped_byte_in_a_chunk_is_found_and_its_rollups_still_answer(rig):
    rig.send(samples(range(120)), samples([5] * 120, entity="GPU-b"))
    rig.store.seal_all()
    with chunks.ChunkReader(rig.store._environments) as reader:
        stored = reader.raw(1, T0, 1)
    rig.close()
    path = rig.folder / "1s/2025-01-08.mdb"
    path.write_bytes(path.read_bytes().replace(stored, stored[:-1] + bytes([stored[-1] ^ 1])))
    [problem] = verify_store(rig.folder).problems
    assert "1s/2025-01-08.mdb" in problem and "checksum" in problem
    rig.open()
    assert rig.by("uuid", start=T0, end=T0 + 1) == {"GPU-a": 14.5, "GPU-b": 5}
    rig.send(samples([1], T0 + 300))
    rig.store.seal_all()
    assert files(rig, "damaged") == [f"1s-{T0}-1.chunk"]
    assert rig.by("uuid", figure="seconds") == {"GPU-a": 121, "GPU-b": 120}


def test_a_damaged_journal_entry_is_set_aside_and_the_rest_is_read(rig):
    for second in range(3):
        rig.send(samples([10 * (second + 1)], T0 + second))
    [path] = journal.segments(rig.folder / "journal")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data + data[:20])  # and a torn last write, which is no damage
    rig.restart()
    assert rig.figures("temp", step=1)["mean"] == [10, None, 30]
    assert [notice.name for notice in rig.store.take_notices()] == ["damaged"]


def test_a_full_disk_asks_for_a_retry_and_recovers(rig, monkeypatch):
    def half_write(descriptor, data, write=os.write):
        write(descriptor, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    rig.send(samples([1]))
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="No space left"):
        patch.setattr(os, "write", half_write)
        rig.send(samples([2], T0 + 1))
    rig.send(samples([3], T0 + 2))
    rig.restart()
    assert rig.figures("temp", step=1)["mean"] == [1, None, 3]
    assert not rig.store.take_notices()


@pytest.mark.parametrize("module", [chunks, journal])
def test_a_newer_format_is_refused_by_name(rig, monkeypatch, module):
    with monkeypatch.context() as patch:
        patch.setattr(module, "VERSION", 9)
        rig.send(samples([1]))
        if module is chunks:
            rig.store.seal_all()
    rig.close()
    refusal = pytest.raises(FastcolError, match=r"format 9.*upgrade")
    with refusal, closing(open_reader(rig.folder)) as reader:
        list(reader.export(1, T0, T0 + 1))


@pytest.mark.parametrize("entity", [-1, 2**32])
@on_every_store
def test_an_entity_that_cannot_be_is_refused(rig, entity):
    rig.send(samples([1]))
    spans = np.array([(entity, T0, T0 + 60, 0)], SPAN)
    with pytest.raises(ValueError, match="entity is out of range"):
        rig.store.read(spans, 1, [15], np.array([T0, T0 + 60]))

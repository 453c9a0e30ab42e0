import os
import shutil

import pytest

from fastcol.agent.encoded_batch import EncodedBatch, Losses, Priority
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import DAMAGED_NAME, Spool, decode, encode
from fastcol.wire.frames import Body


def batch(number, priority=Priority.SAMPLES):
    return EncodedBatch(priority, 10, Body(b"%100d" % number, 400))


def drain(spool):
    batches = []
    while lent := spool.read_next():
        batches += lent
        spool.settle()
    return batches


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_the_format_is_pinned():
    data = bytes.fromhex("46435331 874303df 00000002 00000009 00000003 6869")
    assert encode(EncodedBatch(Priority.NOTES, 3, Body(b"hi", 9))) == data
    assert decode(data, Priority.NOTES) == ([EncodedBatch(Priority.NOTES, 3, Body(b"hi", 9))], 0)


def test_batches_outlive_the_process_until_they_are_settled(tmp_path):
    batches = [batch(1, Priority.NOTES), batch(2, Priority.ROLLUPS), batch(3), batch(4)]
    first = Spool(str(tmp_path), 1 << 20, Losses())
    for each in (batches[2], batches[1], batches[3], batches[0]):
        assert first.add(each)
    assert first.read_next() == batches[:1]
    assert drain(Spool(str(tmp_path), 1 << 20, Losses())) == batches
    assert not os.listdir(tmp_path)


def test_a_full_spool_sheds_old_samples_then_old_rollups_and_counts_them(tmp_path):
    losses = Losses()
    spool = Spool(str(tmp_path), 6000, losses)
    spool.add(batch(0, Priority.NOTES))
    for number in range(40):
        assert spool.add(batch(number)) and spool.add(batch(number, Priority.ROLLUPS))
        assert on_disk(tmp_path) == spool.bytes <= 6000
    assert losses.items[Priority.SAMPLES] >= 300 and not losses.items[Priority.ROLLUPS]
    for number in range(40, 80):
        assert spool.add(batch(number, Priority.ROLLUPS))
    kept = drain(spool)
    assert kept[0].priority == Priority.NOTES and kept[-1] == batch(79, Priority.ROLLUPS)
    assert losses.items[Priority.SAMPLES] == 400
    assert len(kept) + losses.batches == 121


def test_a_smaller_cap_applies_at_the_next_start(tmp_path):
    spool = Spool(str(tmp_path), 8000, Losses())
    for number in range(50):
        spool.add(batch(number))
    assert Spool(str(tmp_path), 2000, Losses()).bytes == on_disk(tmp_path) <= 2000


@pytest.mark.parametrize("at", [120, 124, 128, 131, 135, 139, 200])
def test_a_flipped_byte_and_a_cut_end_cost_only_their_own_batches(tmp_path, at):
    spool = Spool(str(tmp_path), 1 << 20, Losses())
    for number in range(4):
        spool.add(batch(number))
    (path,) = tmp_path.iterdir()
    data = bytearray(path.read_bytes()[:-5])
    data[at] ^= 0x40
    path.write_bytes(data)
    assert drain(spool) == [batch(0), batch(2)]
    assert spool.damaged_files == 1 and (tmp_path / DAMAGED_NAME).read_bytes() == data


def test_without_a_disk_memory_is_bounded_and_keeps_the_rollups(tmp_path):
    losses, folder = Losses(), tmp_path / "spool"
    queue = SendQueue(Spool(str(folder), 1 << 20, losses), losses, memory_bytes=4000)
    shutil.rmtree(folder)
    for number in range(100):
        queue.put(batch(number, Priority.ROLLUPS if number % 20 == 0 else Priority.SAMPLES), number)
        queue.spill(number)
        assert queue.waiting_bytes <= 4000
    assert (losses.batches, losses.items[Priority.ROLLUPS]) == (90, 0)
    folder.mkdir()
    queue.spill(1000)
    assert len(drain(queue.spool)) == 10

import os
import shutil

import pytest

from fastcol.agent.encoded_batch import EncodedBatch, Losses, Priority
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import DAMAGED_NAME, Spool, decode, encode
from fastcol.wire.frames import Body


def parcel(number, rank=Priority.SAMPLES):
    return EncodedBatch(rank, 10, Body(b"%100d" % number, 400))


def drain(spool):
    parcels = []
    while lent := spool.lend():
        parcels += lent
        spool.settle()
    return parcels


def on_disk(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_the_format_is_pinned():
    data = bytes.fromhex("46435331 874303df 00000002 00000009 00000003 6869")
    assert encode(EncodedBatch(Priority.NOTES, 3, Body(b"hi", 9))) == data
    assert decode(data, Priority.NOTES) == ([EncodedBatch(Priority.NOTES, 3, Body(b"hi", 9))], 0)


def test_parcels_outlive_the_process_until_they_are_settled(tmp_path):
    parcels = [parcel(1, Priority.NOTES), parcel(2, Priority.ROLLUPS), parcel(3), parcel(4)]
    first = Spool(str(tmp_path), 1 << 20, Losses())
    for each in (parcels[2], parcels[1], parcels[3], parcels[0]):
        assert first.add(each)
    assert first.lend() == parcels[:1]
    assert drain(Spool(str(tmp_path), 1 << 20, Losses())) == parcels
    assert not os.listdir(tmp_path)


def test_a_full_spool_sheds_old_samples_then_old_rollups_and_counts_them(tmp_path):
    losses = Losses()
    spool = Spool(str(tmp_path), 6000, losses)
    spool.add(parcel(0, Priority.NOTES))
    for number in range(40):
        assert spool.add(parcel(number)) and spool.add(parcel(number, Priority.ROLLUPS))
        assert on_disk(tmp_path) == spool.bytes <= 6000
    assert losses.items[Priority.SAMPLES] >= 300 and not losses.items[Priority.ROLLUPS]
    for number in range(40, 80):
        assert spool.add(parcel(number, Priority.ROLLUPS))
    kept = drain(spool)
    assert kept[0].rank == Priority.NOTES and kept[-1] == parcel(79, Priority.ROLLUPS)
    assert losses.items[Priority.SAMPLES] == 400
    assert len(kept) + losses.batches == 121


def test_a_smaller_cap_applies_at_the_next_start(tmp_path):
    spool = Spool(str(tmp_path), 8000, Losses())
    for number in range(50):
        spool.add(parcel(number))
    assert Spool(str(tmp_path), 2000, Losses()).bytes == on_disk(tmp_path) <= 2000


@pytest.mark.parametrize("at", [120, 124, 128, 131, 135, 139, 200])
def test_a_flipped_byte_and_a_cut_end_cost_only_their_own_parcels(tmp_path, at):
    spool = Spool(str(tmp_path), 1 << 20, Losses())
    for number in range(4):
        spool.add(parcel(number))
    (path,) = tmp_path.iterdir()
    data = bytearray(path.read_bytes()[:-5])
    data[at] ^= 0x40
    path.write_bytes(data)
    assert drain(spool) == [parcel(0), parcel(2)]
    assert spool.damaged_files == 1 and (tmp_path / DAMAGED_NAME).read_bytes() == data


def test_without_a_disk_memory_is_bounded_and_keeps_the_rollups(tmp_path):
    losses, folder = Losses(), tmp_path / "spool"
    outbox = SendQueue(Spool(str(folder), 1 << 20, losses), losses, memory_bytes=4000)
    shutil.rmtree(folder)
    for number in range(100):
        outbox.put(
            parcel(number, Priority.ROLLUPS if number % 20 == 0 else Priority.SAMPLES), number
        )
        outbox.spill(number)
        assert outbox.waiting_bytes <= 4000
    assert (losses.batches, losses.items[Priority.ROLLUPS]) == (90, 0)
    folder.mkdir()
    outbox.spill(1000)
    assert len(drain(outbox.spool)) == 10

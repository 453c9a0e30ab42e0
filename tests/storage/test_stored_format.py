"""A decoder written from docs/storage.md, which pins the format of the 1 s tier."""

import random

import lmdb
from xxhash import xxh3_64_intdigest

from fastcol.metrics import BY_NAME
from tests.rig import T0, samples

BITS = [0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 5, 6, 7]
START = [0, 0, 0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128]
CLASSES = [1, 3, 2, 2, 2, 3, 3, 3, 2, 2, 1, 1, 1, 1, 1]


def fold(number):
    return 2 * number if number >= 0 else -2 * number - 1


def unfold(size):
    return -(size + 1) // 2 if size % 2 else size // 2


class Bytes(bytearray):
    def take(self, count):
        taken = bytes(self[:count]).ljust(count, b"\0")
        del self[:count]
        return taken

    def varint(self):
        byte = self.pop(0)
        return byte if byte < 128 else byte - 128 + 128 * self.varint()

    def weight(self):
        return int.from_bytes(self.take(1), signed=True)


class Table:
    def __init__(self, *weights):
        self.below = [8 * i + 32639 * sum(weights[:i]) // sum(weights) for i in range(17)]
        self.uses = 0


class RangeDecoder:
    def __init__(self, data):
        self.data, self.code, self.range = data, int.from_bytes(data.take(8)), 2**64 - 1

    def narrow(self, unit, start, size):
        self.code, self.range = self.code - unit * start, unit * size
        if self.range < 2**32:
            self.code = self.code << 32 | int.from_bytes(self.data.take(4))
            self.range <<= 32

    def plain(self, bits):
        if bits > 16:
            return self.plain(16) << bits - 16 | self.plain(bits - 16)
        value = self.code // (self.range >> bits)
        self.narrow(self.range >> bits, value, 1)
        return value

    def symbol(self, table):
        unit, below = self.range >> 15, table.below
        s = max(s for s in range(16) if below[s] <= self.code // unit)
        self.narrow(unit, below[s], below[s + 1] - below[s])
        rate = 65536 // (min(table.uses, 58) + 6)
        table.uses += 1
        for i in range(16):
            below[i] += (8 * i + 32639 * (i > s) - below[i]) * rate >> 16
        return s


def forecast(body, count, guide, seen):
    flags, pull = body.pop(0), body.weight()
    scale, with_step, with_level = (body.weight() if guide else 0 for _ in range(3))
    slope = unfold(body.varint()) if flags & 128 else 0
    seen.update({"rises": flags & 128, "recalls": flags & 64}.items())
    coder, x = RangeDecoder(body), guide or range(count)
    tables = [Table(first, *CLASSES) for first in (4, 4, 48, 4, 48)]
    places, recent, y = Table(8, 4, 3, 2, 2, 1, 1, 1), [0] * 8, [0]
    previous = average = run = 0
    guide_average = 256 * x[0]
    for i in range(1, count):
        moved, level = 256 * (x[i] - x[i - 1]), 256 * x[i - 1] - guide_average
        lead = pull * (average - 256 * previous) >> 6
        lead += (with_step * moved + with_level * level) >> scale
        guess = (lead + 128) >> 8
        side = -1 if 2 * (lead - 256 * guess) - (average < 256 * previous) >= 0 else 1
        s = coder.symbol(tables[run if moved else 3 + (run == 2)])
        z, place, run = previous, 7, 0 if s else min(run + 1, 2)
        if s == 1:
            z = recent[place := coder.symbol(places)]
        elif s:
            bits = coder.plain(6) if s == 15 else BITS[s] + (flags & 63)
            size = (2**bits if s == 15 else START[s] << (flags & 63)) + coder.plain(bits)
            z += guess + unfold(size + (size >= fold(-guess * side))) * side
        if s and flags & 64:
            recent = [previous, *recent[:place], *recent[place + 1 :]]
        y.append(y[-1] + slope + z if flags & 128 else z)
        previous, average = z, average + (256 * z - average >> 3)
        guide_average += 256 * x[i] - guide_average >> 3
    return y


def column(data, count, earlier, seen):
    size, codec = divmod(data.varint(), 8)
    seen.add(codec)
    if codec == 0:
        return [unfold(size)] * count
    guide = earlier[-data.varint()] if codec == 5 else None
    body = Bytes(data.take(size))
    first, step = unfold(body.varint()), body.varint()
    return [first + y * step for y in forecast(body, count, guide, seen)]


def test_the_manual_is_enough_to_decode_sealed_seconds(rig):
    chance = random.Random(1)
    power = [40_000 + int(chance.gauss(0, 900)) + 500_000 * (i == 300) for i in range(600)]
    sent = {
        "gpu_util": [100 * chance.choice([0, 0, 0, 0, 37, 99]) for _ in power],
        "mem_total": [81_559] * 600,
        "power": power,
        "energy": [10**12 + sum(power[: i + 1]) // 100 for i in range(600)],
        "pcie_tx": [value * 3 + chance.randrange(9) for value in power],
        "pcie_rx": [chance.randrange(2**24) for _ in power],
    }
    rig.send(*(samples(values, metric=name) for name, values in sent.items()))
    rig.store.seal_all()
    rig.close()
    prefix = (T0 // 600).to_bytes(4) + (1).to_bytes(4)
    with (
        lmdb.open(str(rig.folder / "1s/2025-01-08.mdb"), subdir=False) as file,
        file.begin() as read,
    ):
        parts = [value for key, value in read.cursor() if key.startswith(prefix)]
    assert [part[-1] for part in parts] == [1] * (len(parts) - 1) + [0]
    data = Bytes(b"".join(part[:-1] for part in parts))
    checksum = int.from_bytes(data.take(4))
    assert checksum == xxh3_64_intdigest(data + b"\0", int.from_bytes(prefix)) % 2**32
    assert data.pop(0) == 1
    rows, seen = {}, set()
    while data:
        metric, has_times = divmod(data.varint(), 2)
        if has_times:
            assert [data.varint() for _ in range(3)] == [4, 600, 0]
            assert [column(data, 600, [], seen) for _ in range(2)] == [[1] * 600, [0] * 600]
        rows[metric] = column(data, 600, list(rows.values()), seen)
    assert rows == {BY_NAME[name].id: values for name, values in sent.items()}
    assert seen >= {0, 3, 5, ("rises", 128), ("recalls", 64)}

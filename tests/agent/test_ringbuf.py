import threading
from array import array

import pytest

from fastcol._ringbuf import Ring, to_columns
from fastcol.metrics import MISSING


def test_rows_come_out_in_order_round_the_end():
    ring = Ring(2, 3)
    for lap in range(5):
        rows = array("q", [lap, 1, lap, 2])
        assert ring.push(rows) == 2
        assert ring.drain() == rows
    assert not ring.drain()


def test_a_full_ring_drops_and_counts_new_rows():
    ring = Ring(1, 3)
    assert ring.push(array("q", range(5))) == 3
    assert (list(ring.drain()), ring.dropped) == ([0, 1, 2], 2)


def test_a_racing_consumer_sees_each_kept_row_whole_and_once():
    ring, count = Ring(4, 64), 200_000
    rows = array("q", (number for number in range(count) for _ in range(4)))
    producer = threading.Thread(target=ring.push, args=(rows,))
    producer.start()
    seen = array("q")
    while producer.is_alive():
        seen += ring.drain()
    seen += ring.drain()
    assert seen[0::4] == seen[1::4] == seen[2::4] == seen[3::4]
    assert list(seen[::4]) == sorted(set(seen))
    assert len(seen) // 4 + ring.dropped == count


def test_columns_leave_out_what_is_wholly_missing_or_out_of_range():
    rows = array("q", [9, 1, 1, 1, 10, 5, MISSING, 7, 12, 6, MISSING, MISSING, 13, 1, 1, 1])
    which, columns = to_columns(rows, 4, 10, 1, 3)
    assert (which, list(columns)) == (0b101, [5, MISSING, 6, 7, MISSING, MISSING])


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: Ring(0, 1),
        lambda: Ring(2, 2).push(array("q", [1])),
        lambda: to_columns(array("q", [1, 2, 3]), 2, 0, 1, 1),
        lambda: to_columns(array("b", [1, 2]), 2, 0, 1, 1),
        lambda: to_columns(array("q", [1, 2]), 2, 0, 0, 1),
    ],
)
def test_shapes_are_checked(misuse):
    with pytest.raises(ValueError):
        misuse()

import pytest

from fastcol.recordlog import RecordFormat

CRC_FIRST, CRC_LAST = RecordFormat(b"TEST", ">III", 1, 0), RecordFormat(b"TEST", "<BII", 1, 2)


@pytest.mark.parametrize("form", [CRC_FIRST, CRC_LAST])
def test_damage_costs_only_its_own_record(form):
    first, second = form.encode(b"one", 7), form.encode(b"TEST two", 9)
    assert (form.fields(second), form.body(second)) == ([9], b"TEST two")
    for cut in range(1, len(first)):
        assert list(form.split(first[:cut] + second + first[:cut])) == [None, second, None]
    assert list(form.split(b"TEST" + bytes(40) + first)) == [None, first]

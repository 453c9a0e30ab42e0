import numpy as np
import orjson
import pytest

from fastcol_server.core.query._figures import plain_json


@pytest.mark.parametrize("digits", range(1, 16))
def test_plain_numbers_read_as_orjson_writes_them(digits):
    values = np.random.default_rng(digits).integers(1 - 10**digits, 10**digits, 2000) / 100
    values[:5] = np.nan, 0, -0.0, 0.05, np.nan
    values = values.repeat(np.arange(2000) % 3 + 1)
    assert plain_json(values) == orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)


def test_no_numbers():
    assert plain_json(np.array([])) == b"[]"


@pytest.mark.parametrize("value", [1 / 3, 0.001, 1e13, -1e300, np.inf, 5e-324, 0.1 + 0.2])
def test_any_other_number_is_left_to_orjson(value):
    assert plain_json(np.array([1, value, 2])) is None

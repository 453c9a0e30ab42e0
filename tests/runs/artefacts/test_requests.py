"""What the bodies of an uploader's requests may hold."""

import pytest

from fastcol.errors import BadInput
from tests.runs.artefacts.rig import ByHand

BEGIN = {"run": "r1", "name": "model.pt", "step": None}


@pytest.mark.parametrize(
    ("saved", "id"), [(1_700_000_000, "b44f05aa1bb7c088"), (1.7e9, "8931aff9b81e7e30")]
)
def test_an_upload_with_a_key_has_the_id_that_the_first_release_gave_it(depot, saved, id):
    assert ByHand(depot.remote).post("uploads", BEGIN | {"key": "k", "saved": saved}) == {"id": id}


def test_a_null_counts_as_left_out_but_does_not_hide_an_unknown_field(depot):
    post = ByHand(depot.remote).post
    assert post("uploads", BEGIN | {"key": None, "saved": None}).keys() == {"id"}
    with pytest.raises(BadInput, match="stpe"):
        post("uploads", BEGIN | {"stpe": None})

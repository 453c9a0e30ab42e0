"""The words in which `convert` refuses a value."""

import pytest

from fastcol.errors import BadInput
from fastcol_server.core.http.token_routes import NewToken
from fastcol_server.core.util.fields import Name, convert
from fastcol_server.features.alerts.api import NewWindow


@pytest.mark.parametrize(
    ("key", "shown"),
    [("host", "host"), ("a\x1b[2J", "a\ufffd[2J"), ("a` - at `$.b", "a` - at `$.b")],
)
def test_an_unknown_field_is_named_with_the_known_ones(key, shown):
    with pytest.raises(BadInput) as refusal:
        convert({"role": "ingest", key: 1}, NewToken)
    known = "role, name, user, all_jobs, hosts, lifetime_s"
    assert str(refusal.value) == f"unknown field {shown}; the fields are {known}"


def test_fields_are_listed_as_a_request_spells_them():
    with pytest.raises(BadInput, match="unknown field start; the fields are to, reason, from, tz"):
        convert({"start": 1}, NewWindow)


def test_a_bad_name_is_explained_in_words():
    with pytest.raises(BadInput) as refusal:
        convert({"rack": "r1", "9 x": "y"}, dict[Name, str], "labels")
    expected = "expected a letter, then letters, digits or _.:/-, not '9 x'"
    assert str(refusal.value) == f"a key of labels: {expected}"

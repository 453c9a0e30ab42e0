"""Private mode."""

import urllib.request

import pytest

from fastcol.errors import BadInput
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.features.runs.tables.runs import ADMIN, Runs, Writer
from tests.runs.artefacts.rig import ByHand, chunk_files

SECRET = b"the weights of u1"


def refusal(action, *arguments):
    with pytest.raises(BadInput) as error:
        action(*arguments)
    return str(error.value)


def test_knowing_a_hash_gives_nothing_and_tells_nothing(private):
    first, second = (private.signed_in(user=user) for user in ("u1", "u2"))
    saved = private.put(SECRET, remote=first)
    assert private.put(SECRET, run="r1b", remote=first)["sent_bytes"] == 0
    private.catalog[Runs].begin(Writer("ingest"), "r3", "r3", "u2", None)
    for upload in ByHand(second, "r2"), ByHand(private.signed_in(role="ingest"), "r3"):
        assert upload.offer((0, SECRET)) == upload.offer((0, b"what nobody has")) == [0]
        assert "has 0 bytes" in refusal(upload.finish, SECRET)
    own = private.put(SECRET, run="r2", remote=second)
    private.delete(saved, first)
    private.sweep()
    assert own["sent_bytes"] == len(SECRET) and len(chunk_files(private.data)) == 1
    assert private.get(own, second) == SECRET


def test_a_deleted_runs_id_gives_its_next_owner_nothing(private):
    private.put(SECRET)
    with private.catalog.transaction():
        private.artefacts.drop_run("r1")
        private.catalog[Runs].remove("r1", 0)
    private.catalog[Runs].begin(ADMIN, "r1", "again", "u2", None)
    assert ByHand(private.signed_in(user="u2")).offer((0, SECRET)) == [0]


def test_anothers_artefact_is_as_one_that_does_not_exist(private):
    other = private.signed_in(user="u2")
    saved, upload = private.put(SECRET), ByHand(private.remote)

    def errors(id, upload_id):
        hand = ByHand(other, "r2")
        hand.id = upload_id
        found = [refusal(action, {"id": id}, other) for action in (private.get, private.delete)]
        found += [refusal(action, (0, b"x")) for action in (hand.offer, hand.send)]
        found.append(refusal(hand.finish, b""))
        found.append(
            refusal(other.request, f"artefacts/uploads?id={upload_id}", None, "", "DELETE")
        )
        return [text.replace(id, "").replace(upload_id, "") for text in found]

    assert errors(saved["id"], upload.id) == errors("0" * 16, "1" * 16)
    assert refusal(ByHand, other, "r1") == refusal(ByHand, other, "r9").replace("r9", "r1")
    for query in ("", "run=r1", f"id={saved['id']}"):
        listed = private.listed(query, other)
        assert (listed["artefacts"], listed["usage"]) == ([], None)


def test_an_accounts_members_read_and_only_the_owner_deletes(private):
    private.catalog[Runs].begin(Writer("ingest"), "r3", "r3", "u1", "physics")
    private.catalog[Tokens].set_members([("u2", "physics")])
    node, member = private.signed_in(role="ingest"), private.signed_in(user="u2")
    saved = private.put(SECRET, run="r3", remote=node)
    assert private.get(saved, member) == SECRET and private.listed("", member)["artefacts"]
    assert "role viewer" in refusal(private.get, saved, node)
    assert "deleting needs" in refusal(private.delete, saved, node)
    assert "no artefact" in refusal(private.delete, saved, member)
    private.delete(saved, private.signed_in(user="u1"))
    assert not private.listed()["artefacts"]


def test_a_browser_saves_a_download_and_never_shows_it(depot):
    saved = depot.put(b"<script></script>", name='pages/"ü".html')
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{depot.url}/api/v1/artefacts/content?id={saved['id']}") as reply:
        assert reply.headers.get_filename() == '"ü".html'
        assert reply.headers.get_content_disposition() == "attachment"
        assert reply.headers["Content-Type"] == "application/octet-stream"
        assert reply.headers["X-Content-Type-Options"] == "nosniff"

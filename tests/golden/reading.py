"""Opens golden files with today's code. Each function gives what `make` records and tests compare.

All work in the current folder, where the files have been unpacked.
"""

import hashlib
import math
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import parse_qsl

import orjson

from fastcol.agent.encoded_batch import Losses
from fastcol.agent.spool import Spool
from fastcol.agent.state import StateFolder
from fastcol.sources.jobs.hooks import Hooks
from fastcol.wire.frames import EMPTY, FrameReader, FrameType, ProtocolError
from fastcol.wire.receiving import Receiver
from fastcol.wire.sending import Sender
from fastcol_server.app.features import FEATURES
from fastcol_server.core.auth.tokens import Tokens
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.all_endpoints import all_endpoints
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.preaggregates import Preaggregates
from fastcol_server.features.alerts.notices import Notices
from fastcol_server.features.alerts.tables.incidents import Incidents
from fastcol_server.features.jobs import polling
from fastcol_server.features.notifications.destinations import Address, Webhook
from fastcol_server.features.prometheus.outputs.progress import Progress
from fastcol_server.features.runs.artefacts.chunk_store import ChunkStore
from fastcol_server.features.runs.artefacts.tables import Artefacts, Filter
from fastcol_server.features.runs.tables.runs import Runs

# Stores name other places by absolute paths. This one is right wherever the files are unpacked.
HERE = Path("/proc/self/cwd")
DERIVED = {"findings", "covers"}  # judgements and wording, which a later release may improve
# 0.1.0 counted the time outside jobs by other rules. What its jobs did must stay the same.
OF_THE_FLEET = {
    *(f"{line}_gpu_hours" for line in ("installed", "available", "unavailable", "unallocated")),
    *("unobserved_gpu_hours", "unobserved_unallocated_gpu_hours", "energy_kwh"),
}
WEBHOOK = Address("http://127.0.0.1/golden")  # only a name for its place in the queue


def ask(planner, question):
    name, _, parameters = question.partition("?")
    asked = all_endpoints(FEATURES)[name]
    return orjson.loads(asked.ask(planner, EVERYTHING, parse_qsl(parameters)))


@contextmanager
def opened(folder, now):
    """As its server would, at that time."""
    with ExitStack() as stack:
        catalog, store = stack.enter_context(folder.writing("a test"))
        cache = stack.enter_context(closing(Preaggregates(folder.path / "cache.db", store)))
        yield Planner(catalog, store, cache, lambda: now)


def answers(planner, questions):
    return {question: ask(planner, question) for question in questions}


def unlisted(planner, secrets):
    """What no question shows."""
    catalog, now = planner.catalog, int(planner.clock())
    vault, tokens = (
        ChunkStore(catalog[Artefacts]),
        [catalog[Tokens].check(one, now) for one in secrets],
    )
    saved = catalog[Artefacts].find(Filter(), bool, 100)
    return plain(
        {
            "identity": catalog.identity,
            "steady time": catalog.steady_time.after(0, 0),
            "tokens": [token and token._asdict() for token in tokens],
            "accounts": sorted(catalog[Tokens].accounts_of("user")),
            "deleted run": catalog[Runs].deleted_at("deleted"),
            "notices": catalog[Incidents].notices(0, 100),
            "delivered": Webhook(WEBHOOK, Notices(catalog), None)._saved,
            "forwarding": Progress.load(catalog.notes),
            "polling": [_place_of(name, catalog.notes) for name in ("sacct", "sinfo")],
            "contents": {one.id: _sha256(vault, one) for one in saved},
        }
    )


def _place_of(poller, notes):
    settings = polling.Settings(poller, [poller], 60, 86_400, False)
    return polling._resumed(settings, notes.get(poller)).state


def _sha256(vault, artefact):
    """Chunk by chunk, since a download would change when it was last read."""
    pieces = (piece for page in vault.artefacts.pieces(artefact) for piece in page)
    return hashlib.sha256(b"".join(vault.read(piece.hash) for piece in pieces)).hexdigest()


def spooled():
    """The bodies in the agent's spool, which is then empty."""
    spool, bodies = Spool("agent/spool", 1 << 30, Losses()), []
    while parcels := spool.read_next():
        bodies += (parcel.body for parcel in parcels)
        spool.settle()
    assert not spool.damaged_files
    return bodies


def agents_state():
    folder, hook = StateFolder("agent"), Hooks("hooks", None).read("slurm-124", "124")
    told = {"id": hook.id, "gpus": hook.gpus, **hook._asdict()}
    return plain({"detached": folder.is_detached, "report": [*folder.read_report()], "hook": told})


def serve(pipeline, frames, now):
    """A server's side of a connection."""
    answered = bytearray()
    receiver = Receiver(answered.extend, lambda: now)
    for frame in each_frame(frames):
        for batch in receiver.receive(frame.encode()):
            receiver.answer(batch.sequence, *pipeline.submit([batch.body])[0])
    return bytes(answered)


def each_frame(data):
    reader = FrameReader()
    reader.feed(data)
    return list(reader)


def as_others_read(frames):
    """A server's frames. Texts are for people, and so only have to be there."""
    return [
        {"type": frame.type, "sequence": frame.sequence}
        | {k: "text" if type(v) is str else v for k, v in (frame.body.decode() or {}).items()}
        for frame in each_frame(frames)
    ]


def as_the_agent_reads(frames):
    sender, heard = Sender("g1", "a test", 0, 1), []
    for frame in each_frame(frames):
        if frame.type not in (FrameType.WELCOME, FrameType.ERROR):
            sender.send(frame.sequence, EMPTY, 0)
        try:
            heard += (one._asdict() for one in sender.receive(frame.encode()))
            if frame.type == FrameType.STORED:
                del heard[-1]["reason"]  # the frame has none
        except ProtocolError as error:
            heard.append(frame.body.decode()["reason"] in str(error))
    return plain(heard)


def plain(value):
    return orjson.loads(orjson.dumps(value))


def differences(then, now, where=""):
    """A line for each. Fields may have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        is_recounted = then.get("installed_gpu_hours") and "uncounted_gpu_hours" not in then
        for name, value in then.items():
            if name not in now:
                yield f"{where} {name} is gone"
            elif name == "approximate" and value:
                continue  # a later reading may cut no rollup
            elif name not in DERIVED and not (is_recounted and name in OF_THE_FLEET):
                yield from differences(value, now[name], f"{where} {name}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for place, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{where}[{place}]")
    elif then != now and not (type(then) is type(now) is float and math.isclose(then, now)):
        yield f"{where} was {then!r:.200}, and is {now!r:.200}"

"""A visit to every feature of the catalog, with awkward values. It gives all that it was told."""

import hashlib
from contextlib import contextmanager
from unittest import mock

import numpy as np

from fastcol.runs.messages import Message, Worker
from fastcol.wire.records import Inventory, Job, Links, Member, Outage
from fastcol_server.core.auth.tokens import Token, Tokens
from fastcol_server.core.inventory.scope import EVERYTHING as ALL
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.senders import SenderStats
from fastcol_server.core.inventory.timeline import HostRow
from fastcol_server.features.alerts.tables import actions
from fastcol_server.features.alerts.tables.actions import Actions
from fastcol_server.features.alerts.tables.audit import Audit
from fastcol_server.features.alerts.tables.incidents import Alert, Incident, Incidents
from fastcol_server.features.alerts.tables.maintenance import Maintenance, Window
from fastcol_server.features.alerts.tables.recent_events import RecentEvents
from fastcol_server.features.alerts.tables.repairs import Repair
from fastcol_server.features.fabric.tables import LinkTables
from fastcol_server.features.jobs.tables import jobs
from fastcol_server.features.jobs.tables.hour_parts import PART, HourParts
from fastcol_server.features.jobs.tables.inventory import InventoryTable
from fastcol_server.features.jobs.tables.jobs import Jobs
from fastcol_server.features.jobs.tables.rows import Figures
from fastcol_server.features.jobs.tables.writer import JobWriter
from fastcol_server.features.runs.artefacts.copies import Settings
from fastcol_server.features.runs.artefacts.tables import Artefacts, Beginning, Filter, Piece
from fastcol_server.features.runs.tables.runs import ADMIN, Runs

T = 2**32 + 1904  # a whole hour that 32 bits cannot hold
TEXTS = ["Z", "a", "a\0", "a\0b", "a\1", "a\1\2", "a b", "a%", "a?'$1", "b", "É", "é", "\U0001f600"]
OWN = Scope("a\0", frozenset({"physics"}))


def message(run, rank, sequence, steps, workers=2, state="running"):
    worker = Worker(f"w{rank}", "launch", rank, workers, T + 0.5, f"n{rank}", gpus=["GPU-a"])
    rows = np.array([(step, T + step, step + rank) for step in steps], "<f8").tobytes()
    head = run, run, "ann", "physics", worker, worker.id, sequence, T + 9.25, state, 1
    return Message(*head, {"config": {"note": "a\0"}}, [(["loss"], rows)], ["loss"])


def entities(catalog):
    known = catalog.entities
    with catalog.transaction():
        known.require_room("n1", [("gpu", "GPU-a"), ("gpu", 3)])
        a, slot = known.id_of("gpu", "GPU-a", "n1"), known.id_of("gpu", 3, "n1")
        for time, host in enumerate(["n1", "n1", "n1", "n2"]):
            known.observe(a, 0, T + time, {"host": host, "model": "a\0b"})
        known.require_room_for_labels("gpu", "GPU-a", "n1", 1)
        known.cover(a, T, T + 10, T), known.cover(slot, T, T + 10, None)
        known.set_host_labels([HostRow("n1", 0, {"rack": "É"})])
        known.note_adopted(slot, a, T, T + 5)
        yield dict(catalog.metrics.register(["b", "B"], "n1"))
        catalog.senders.save(
            {(h, "agent"): SenderStats(T, 2, last_error="a\0") for h in ("b", "Z")}
        )
        catalog.senders.save({("b", "agent"): SenderStats(T + 1, 3, skew=2**53, status={"x": 1})})
        catalog.steady_time.set(T + 0.125), catalog.steady_time.set(T + 0.25)
    catalog.mark_simulated(), catalog.mark_simulated()
    known.on_rollback()
    yield known.homes(a), known.adopted(slot, a), known.has_slots(), known.label_index().spans
    yield catalog.metrics.all()[-2:], catalog.metrics.first_senders(), catalog.senders.find(ALL)
    yield catalog.simulated, catalog.steady_time.after(0, 0), catalog.problems()
    for text in TEXTS:
        catalog.notes.set(text, "old"), catalog.notes.set(text, text)
    catalog.notes.delete("b")
    yield catalog.notes.get("a\0"), catalog.notes.get("b"), list(catalog.notes.starting("a"))


def events(catalog):
    add = catalog.events.add
    with catalog.transaction():
        for key, code in ("exporter/a/1", 79), ("Exporter/1", 79), ("exporter/b/1", 79), ("k", 48):
            add(1, "n1", T + 1, "xid", key, {"xid": code})
        for text in TEXTS:
            add(2, "n1", T + 2, "note", text, {"text": text, "flag": True, "size": 1.0}, True)
            add(2, "n1", T + 2, "note", text, {"text": text, "flag": True, "size": 2.0})
        add(1, "n1", T + 3, "xid", "logged", {"xid": 48}, True)
        add(1, "n1", T + 1, "xid", "k", {"xid": 48, "message": "fuller"})
        add(0, None, T - 9, "old", "", {})
        catalog.events.on_expiry(T, T)
    for equal in ({}, {"name": ["xid\0", "\ud800"]}, {"host": ["n1"], "entity": ["GPU-a"]}):
        yield catalog.events.find(ALL, 0, T + 9, equal, 9)
        yield catalog.events.find(ALL, 0, T + 9, equal, 3, of_each_kind=True)
    yield catalog.events.xids({"GPU-a": (T, T + 1)}, 2)
    for held in ([], [(1, T, T + 2)]):
        yield catalog.events.find(OWN, 0, T + 9, {}, 9, held)
    for match in ({}, {"xid": [79]}, {"text": ["a\0"]}, {"size": [2]}, {"flag": None}):
        yield catalog[RecentEvents].find(ALL, ["xid", "note"], (T, T + 9), match, {"xid": [48]})


def job_records(catalog):
    intake, found = catalog[JobWriter], catalog[Jobs]
    with catalog.transaction():
        for i, text in enumerate(TEXTS):
            fields = {"user": text, "name": text, "submit": T - i, "gpus": i / 2}
            fields |= {"start": T + i, "end": T + 100, "account": "physics"} if i % 3 else {}
            intake.add(Job(f"7_{i}", T + 100, fields, {"n1": [i], "n2": None}), None, [])
        for host, id, end in ("n2", "9", 10), ("n1", "9", 20), ("n1", "9", 30), ("n3", "8_1", 30):
            intake.add(Job(id, T + end, {"start": T}), host, [(1, T, T + end, 0.5)])
        intake.add(Job("8_1", T + 40, {"start": T, "alias": "9"}), None, [])
        intake.add(Job("5", T + 40, {"start": T}), "n5", [])
        for end in 5, 9:
            intake.add_outage(Outage("n1", T, T + end, "down", "a\0b"))
        intake.note_new_data(T, T + 50), intake.note_new_data(0, 2**62)
        intake.on_expiry(T + 9999, 0)
        found.store_version = 2**62
    numbers = found.due(2 * T, 99)
    with catalog.transaction():
        for i, job in enumerate(found.listed(numbers[:4] * 2)):
            figures = Figures("sm_active", i % 4, 0.5, i, energy_j=1e12, power=float("nan"))
            values = None, 1, None, 5.0, 0, ["idle"], figures, {"seen": i}
            found.save(jobs.Summary(job.number, job.version, *values))
    for sort in jobs.SORTS:
        yield [job.number for job in found.find(ALL, {}, sort=sort)]
        with mock.patch.object(jobs, "FEW", 2):
            yield [job.number for job in found.find(ALL, {}, (T, T + 50), f"-{sort}", 9, 1)]
    wheres = {"job": ["7"]}, {"host": ["n1.x"]}, {"finding": ["idle"]}, {"user": ["a\0", ""]}
    for where in (*wheres, {"user": []}):
        yield found.find(OWN, where, (T, T + 50)), found.running(ALL, T, T + 50, where)
    for start in T, 2 * T:
        names = ["user", "start", "gpus", "energy_j"]
        yield repr({k: v.tolist() for k, v in found.columns(ALL, start, 3 * T, names).items()})
    yield found.extent(OWN), found.running_by_number(numbers), found.holds(numbers), found.holds([])
    yield found.hosts(numbers), [(found.agent_reports(n), found.details(n)) for n in numbers]
    yield found.outages(ALL, 0, 2 * T), found.hour_revisions(0, 2 * T), found.store_version
    yield intake.known_hosts(Job("9", T, {}))
    intake.hosts.mark_due(catalog.entities.label_index())
    yield found.due(2 * T, 99), found.reaching_past(ALL, {}, (T + 5, T + 50))
    parts = np.ones(1, PART)
    parts["start"], parts["end"] = T, T + 60
    with catalog.transaction():
        catalog[HourParts].put(T, parts)
        catalog[HourParts].mark_kept([(T, (1, 2**62))])
        catalog[InventoryTable].add([Inventory("n1", None, T, None, {"é": 8})])
    yield catalog[HourParts].of([T]).tobytes(), catalog[InventoryTable].stock()


def links(catalog):
    tables = catalog[LinkTables]
    with catalog.transaction():
        for time in 0, 1, 2, 2:
            link = Links("gpu", 0, T + time, "pcie", [("nic", "n1/a")])
            member = Member("GPU-a", T + time, "c", 0, 2, [f"n{time}"], "9" if time else None)
            tables.require_room("n1", [link], [member])
            tables.add(link, "n1"), tables.add_member(member, "n1")
        tables.on_expiry(T, T)
    yield tables.revision(), tables.statements(), tables.has_members(), tables.members([], [])
    yield sorted(tables.members([("GPU-a", T, T)], ["9"]))


def incidents(catalog):
    kept, incident = catalog[Incidents], Incident(T)
    alert = Alert("r", "t", "warning", "k", "gpu", 1, "p", "n1", {}, "a\0", T, incident=1)
    with catalog.transaction():
        kept.save(incident), kept.save_alerts([alert, alert])
        kept.repairs.save(Repair("k", rule, T, "a\0") for rule in ("", "r", "r"))
        kept.repairs.expire(T + 1)
        yield kept.repairs.all()
        kept.save(Incident(T, resolved=T + 1)), kept.save(Incident(0, resolved=1))
        kept.add_notice(T, {"a": 1}), kept.add_notice(0, {}), kept.set_state("s", {"a": 1})
        kept.expire(T, T)
        window = catalog[Maintenance].add(Window(0, T, T + 9, ["n1"], {}, "a\0", "ann"), T)
        yield catalog[Maintenance].end(window.number, "ann", T + 5)
        action = catalog[Actions].add(actions.Action(0, 1, "n1", 1, T, True, [], [], "", "asking"))
        yield catalog[Actions].decide(action.number, True, "ann", T)
        yield catalog[Actions].change(action, action, T)
    yield kept.open(ALL), kept.resolved(ALL, 0, 2 * T, 9), kept.one(ALL, 1), kept.firing(ALL)
    yield kept.ended_after(ALL, 0), kept.alerts_of(ALL, 1, 9), kept.notices(0, 9)
    yield kept.last_notice(), kept.state("s"), catalog[Maintenance].find(ALL, 0)
    yield catalog[Actions].find(ALL, 0), catalog[Actions].of_incident(ALL, 1)
    yield (
        catalog[Actions].runs(0, True),
        [catalog[Audit].find(ALL, 0, 2 * T, 9, n) for n in (None, 1)],
    )


def tokens(catalog):
    kept = catalog[Tokens]
    made = [kept.create(Token(name=name, user="ann", groups=[]), T) for name in "bca"]
    sessions = [kept.open_session(made[0][0], T) for _ in range(52)]
    kept.revoke(made[1][0].id), kept.note_groups("ann", ["x"]), kept.set_members([("ann", "a\0")])
    yield [kept.check(secret, T) for secret in (made[1][1], *sessions[1:3])], kept.live_ids(T)
    yield kept.find(T), kept.find(T, "ann"), kept.accounts_of("ann")


def runs(catalog):
    kept, log = catalog[Runs], catalog[Runs].log
    for id in "b", "a", "gone":
        number = kept.begin(ADMIN, id, id, "ann", "physics").number
        for rank, state in (0, "finished"), (1, "failed" if id == "a" else "running"):
            with log.writing():
                log.add(number, message(id, rank, 0, range(1100), state=state), T, T)
                log.fold_if_full(number)
            yield log.waiting([1, 2])
            log.fold(number)
    log.keep_cost(1, "", {"a": 1}), log.keep_cost(1, "", {"a": 2})
    kept.remove("gone", T + 0.5), kept.sweep()
    yield kept.find(OWN, ["a", "b\0"]), kept.find(ALL), kept.deleted_at("gone"), log.numbers()
    yield log.attempts([1, 2], T), log.attempts([1], 2 * T), log.about(1), log.places(1)
    with log.snapshot():
        for series in log.series.find([1, 2], ["loss"]):
            [block] = log.series.blocks(series.number)
            yield series[1:], block[1:], log.series.points(block).tobytes()
    with log.writing():
        log.series.set_aside(2, b"\0")
    yield log.cost(1, ""), log.series.has_set_aside(2), kept.log_problems(), log.repair()


def artefacts(catalog):
    kept, copies = catalog[Artefacts], catalog[Artefacts].copies
    with copies.transaction():
        copies.store_at("/cold", None, None)
        cold = copies.store_at("/cold", "endpoint", None).id
        copies.set_settings(Settings(cold_store=cold))
    for i, name in enumerate(["Éa", "éA", "gone"]):
        upload = kept.begin(Beginning("a", name, 2**40, "key", None), T)
        piece = Piece(0, hashlib.sha256(name.encode()).digest(), 2**33)
        with copies.transaction():
            copy, spare = (copies.reserve(store, piece.hash, piece.bytes, T) for store in (0, cold))
        yield copies.bytes_being_written(), kept.attach(upload, [piece], T, [copy])
        kept.finish(upload, 2**33, None, "sum", T + 0.5)
        with copies.transaction():
            copies.abandon([spare]) if i else copies.replace(copy, spare)
        kept.note_read(upload, [piece], T + i)
    yield kept.is_held_by(piece.hash, bool), kept.holders(piece.hash)
    kept.delete(kept.get(upload.id, bool, "saved")), kept.release(kept.next_deleted())
    kept.begin(Beginning("b", "open", None, "key", None), T), kept.give_up_uploads(2 * T)
    kept.mark_cold(cold, 2 * T)
    with copies.transaction():
        kept.drop_run("b"), copies.forget(copies.find("dead", 0, 9))
    for wanted in (
        Filter(search="Éa"),
        Filter(search="%"),
        Filter(steps=[2**40], start=T, end=2 * T),
    ):
        yield kept.find(wanted, bool, 9)
    yield copies.stores(), copies.has_dead(), list(copies.all_live()), copies.settings()


VISITS = entities, events, job_records, links, incidents, tokens, runs, artefacts


@contextmanager
def _same_secrets():
    numbers = iter(range(1, 10_000))
    with mock.patch("secrets.token_hex", lambda size: f"{next(numbers):0{2 * size}x}"):
        yield


def tour(catalog):
    with _same_secrets():
        return {feature.__name__: list(feature(catalog)) for feature in VISITS}

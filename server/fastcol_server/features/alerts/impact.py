"""What an alert touches: the other end of its cable, and the jobs that cross it."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS, name_of
from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.alerts.context import REPORT_LAG_S, EvalContext
from fastcol_server.features.alerts.subjects import Subject
from fastcol_server.features.fabric.fabric_map import FabricMap, Part, fabric_map
from fastcol_server.features.jobs.placement import Piece
from fastcol_server.features.jobs.tables.jobs import Jobs, Running

JOBS_MAX = 8


def job_of(job: Running) -> dict[str, Any]:
    return {"job": job.job, "cluster": job.cluster, "start": job.start, "user": job.user}


class Impact:
    def __init__(self, context: EvalContext) -> None:
        self._context = context

    def peer(self, subject: Subject) -> str | None:
        part = self._part(subject)
        return next((peer.host for peer in self._peers(part)), None) if part else None

    def jobs(self, subject: Subject, since: int) -> list[dict[str, Any]]:
        """The largest first."""
        if part := self._part(subject):
            now, peers, behind = self._context.now, self._peers(part), [part]
            if part.kind == "port" and any(peer.kind == "port" for peer in peers):
                behind = [port for end in (part, *peers) for port in self._ports[end.host]]
            rows = (row for one in behind for row, _, _ in self._fabric.gpus(one, now - 1, now))
            gpus = {self._context.labels.spans[row].entity for row in rows}
            held = [piece for entity in gpus for piece in self._held.get(entity, ())]
            # Where no GPU is known behind it, any job on its NIC's host may use it.
            nics = [part] if part.kind == "nic" else peers
            held = held or [piece for nic in nics for piece in self._held.get(nic.host, ())]
        elif subject.kind == "host":
            held = self._held.get(subject.place, [])
        else:
            held = self._held.get(subject.entity or 0, [])
        lag_s = REPORT_LAG_S + self._context.timing.poll_s
        ended = self._ended
        jobs = {
            piece.job.number: piece.job
            for piece in held
            if piece.start <= since < piece.end + (5 if piece.job.number in ended else lag_s)
        }
        return [job_of(jobs[n]) for n in sorted(jobs, key=lambda n: -self._sizes[n])[:JOBS_MAX]]

    def _part(self, subject: Subject) -> Part | None:
        if subject.kind not in FABRIC_KINDS:
            return None
        return self._fabric.part(*name_of(subject.kind, subject.labels))

    def _peers(self, part: Part) -> list[Part]:
        now = self._context.now
        return [link.peer for link in self._fabric.links(part, now - 1, now)]

    @cached_property
    def _fabric(self) -> FabricMap:
        return fabric_map(self._context.catalog, self._context.labels)

    @cached_property
    def _ports(self) -> dict[str, list[Part]]:
        return grouped((port.host, port) for port in self._fabric.parts("port"))

    @cached_property
    def _held(self) -> dict[int | str, list[Piece]]:
        """By entity and by host. A MIG instance's job is also on its GPU."""
        context = self._context
        gpus = {span.labels.get("uuid"): span.entity for span in context.live.of_kind["gpu"]}
        held: defaultdict[int | str, list[Piece]] = defaultdict(list)
        for piece in context.pieces():
            span = context.labels.spans[piece.row]
            parent = span.labels["uuid"].partition("/")[0] if span.kind == "mig" else ""
            held[span.entity].append(piece)
            held[span.labels["host"]].append(piece)
            if parent in gpus:
                held[gpus[parent]].append(piece)
        return held

    @cached_property
    def _sizes(self) -> Counter[int]:
        return Counter(piece.job.number for piece in self._context.pieces())

    @cached_property
    def _ended(self) -> set[int]:
        listed = self._context.catalog[Jobs].listed(list(self._sizes))
        return {job.number for job in listed if job.attempt.end is not None}

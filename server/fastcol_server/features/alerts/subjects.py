"""What an alert is about, and what a check can say of it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fastcol_server.core.inventory.fabric_names import FABRIC_KINDS, name_of
from fastcol_server.core.inventory.timeline import LabelSpan


class Subject(NamedTuple):
    key: str
    kind: str
    place: str
    labels: Mapping[str, str] = {}
    entity: int | None = None

    @property
    def host(self) -> str | None:
        return self.labels.get("host")


class Firing(NamedTuple):
    subject: Subject
    summary: str
    since: int | None = None
    events: Sequence[dict[str, Any]] = ()
    jobs: Sequence[dict[str, Any]] = ()
    severity: str | None = None  # where it is not the rule's


class Unknown(NamedTuple):
    """There is no data to say whether an open alert still holds."""

    key: str


Finding = Firing | Unknown
SITE = Subject("site", "site", "the site")


def host_key(host: str) -> str:
    return f"host {host}"


def part_key(entity: int, host: str) -> str:
    return f"{entity} {host}"


def of_host(host: str, labels: Mapping[str, str]) -> Subject:
    own = {name: labels[name] for name in ("cluster", "rack") if name in labels}
    return Subject(host_key(host), "host", host, {**own, "host": host})


def of_entity(entity: int, kind: str, labels: Mapping[str, str]) -> Subject:
    """A card that has moved to another host is another subject."""
    host = labels["host"]
    if kind == "host":
        return of_host(host, labels)._replace(entity=entity)
    if kind == "queue":
        place = f"{name_of(kind, labels)[1]} class {labels.get('class')}"
    elif kind in FABRIC_KINDS:
        place = name_of(kind, labels)[1]
    elif kind == "gpu" and "gpu" in labels:
        place = f"{host} GPU {labels['gpu']}"
    else:
        place = f"{host} {labels.get('uuid', kind)}"
    return Subject(part_key(entity, host), kind, place, labels, entity)


def of_span(span: LabelSpan) -> Subject:
    return of_entity(span.entity, span.kind, span.labels)

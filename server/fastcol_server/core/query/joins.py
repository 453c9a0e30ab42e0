"""How a feature adds labels to queries, such as a GPU's job or a job's switch ports."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from fastcol_server.core.inventory.catalog import Catalog
from fastcol_server.core.inventory.label_index import Group, Integers, LabelIndex, Where
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.inventory.timeline import Range

JoinedSpan = tuple[Group, int, int, int, float]  # group, row in the index, start, end and share


class QueryTarget(NamedTuple):
    """Where a query reads. A queue is a NIC's or a port's, and a pause counts at both."""

    kind: str
    side: str | None = None  # nic or port; None for all of the kind


class JoinRequest(NamedTuple):
    label_index: LabelIndex
    target: QueryTarget
    rows: Integers  # the entities that the query's conditions on their own labels have left
    by: Sequence[str]  # their own labels and the joined ones
    where: Where  # only the conditions on joined labels
    period: Range


class VisibleSpan(NamedTuple):
    """A time in which a private user may read a row of the whole index."""

    row: int
    start: int
    end: int
    reason: object = None  # such as a job, from which a later join may lead further


class LabelJoin(ABC):
    """A query goes to the first join that has all the joined labels that it names.

    So a join that builds on another's labels lists those too.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog

    @abstractmethod
    def labels(self, target: QueryTarget) -> Collection[str]:
        """The labels that it adds to entities of that kind."""

    @abstractmethod
    def join(self, request: JoinRequest) -> Iterable[JoinedSpan]:
        """The entities' time that matches, with the group that each part counts toward."""

    def visible(
        self, whole: LabelIndex, scope: Scope, period: Range, earlier: Sequence[VisibleSpan]
    ) -> Iterable[VisibleSpan]:
        """What a private scope may see, besides what the joins before this one have allowed."""
        return ()

    def status(self, scope: Scope) -> dict[str, Any]:
        """Fields for `/api/v1/status`."""
        return {}

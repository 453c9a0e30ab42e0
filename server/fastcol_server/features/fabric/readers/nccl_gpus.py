"""Which of a host's GPUs NCCL means. A job that sees only some of them numbers those from 0."""

from collections.abc import Collection
from functools import cache

from fastcol.sources.logs.faults import pci_address
from fastcol.sources.nccl.debug import Rank
from fastcol.wire.records import Entity
from fastcol_server.core.importer.reader import Input

UNKNOWN = (
    "ranks and timings are left out where it is not known which GPU they mean. Import the file "
    "again once the server has that host's GPUs, from its agent or from a log, or say with "
    "--gpus N that the job saw all N of each host's GPUs"
)
BY_RANK = (
    "the inspector names no GPU, so each is taken from its rank, as if the ranks had each host's "
    "GPUs in order. To be sure, put the debug log before it in one file"
)


class Gpus:
    def __init__(self, source: Input) -> None:
        self._stated, self._note = source.options.gpus, source.summary.note
        self._known = cache(source.options.known_gpus)

    def of_rank(
        self, host: str, time: int, rank: Rank, all_there: Collection[Rank]
    ) -> Entity | None:
        """`all_there` are the ranks that the log shows on that host."""
        by_address, count = self._at(host, time)
        if rank.address in by_address:
            return by_address[rank.address]
        addresses = sorted({one.address for one in all_there})
        indexes = {one.nvml_index: one.address for one in all_there}
        is_numbered = None not in indexes and len(indexes) == len(addresses)
        if len(by_address) < max(1, count):
            if is_numbered and count in (len(addresses), 1 + max(i or 0 for i in indexes)):
                return rank.nvml_index
            if count == len(addresses):  # NVML numbers GPUs in the order of their addresses
                return addresses.index(rank.address)
            if self._stated:
                return rank.nvml_index if is_numbered else rank.device
        self._note(UNKNOWN)
        return None

    def of_place(self, host: str, time: int, rank: int, on_host: int) -> Entity | None:
        """For a rank of which only its number is known, among `on_host` on each host."""
        count = self._at(host, time)[1]
        if not self._stated and count != on_host:
            self._note(UNKNOWN)
            return None
        self._note(BY_RANK)
        return rank % count

    def _at(self, host: str, time: int) -> tuple[dict[str, Entity], int]:
        """The GPUs by address, of cards in one slot the nearest in time; and their count."""
        by_address: dict[str, Entity] = {}
        slots = set()
        for _, _, labels in sorted(
            self._known(host), key=lambda gpu: -max(gpu[0] - time, time - gpu[1], 0)
        ):
            slots.add(labels.get("gpu") or labels["uuid"])
            if labels.get("bus_id", "").count(":") in (1, 2):
                by_address[pci_address(labels["bus_id"])] = labels.get("uuid") or int(labels["gpu"])
        # A log that shows only GPU 3 shows that there are four at least.
        count = max([len(slots), *(1 + int(slot) for slot in slots if slot.isdecimal())])
        return by_address, self._stated or count

"""The GPUs and MIG instances that a log's rows name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.records import Entity, Labels
from fastcol_server.core.importer.files.layout import Columns, parse_index
from fastcol_server.core.importer.files.numbers import Floats, Ints, is_no_value, plain
from fastcol_server.core.importer.reader import Input
from fastcol_server.core.importer.summary import ImportSummary

MOST_DEVICES = 100_000
UNNAMED = -1
_PARTS = ("host", "uuid", "index", "slot", "instance", "profile", "model", "cluster")


class Key(NamedTuple):
    host: str
    gpu: str | int  # a UUID or an index; else `slot` says which GPU it is
    slot: str = ""
    instance: str = ""
    profile: str = ""


class Device(NamedTuple):
    code: int  # by which its readings are staged
    host: str
    kind: str
    entity: Entity
    labels: list[Labels]


class Devices:
    def __init__(self) -> None:
        self._codes: dict[Key, int] = {}
        self._numbers: dict[tuple[tuple[str, str], ...], int] = {}
        self._descriptions: list[Mapping[str, str]] = []
        self._keys: list[Key] = []
        self._seen: dict[int, dict[str, float]] = {}  # by device: when it first had each index
        self._labels: dict[int, dict[str, Counter[str]]] = {}

    def code(self, key: Key) -> int:
        if key not in self._codes:
            self._codes[key] = len(self._keys)
            self._keys.append(key)
        return self._codes[key]

    def at_indices(self, code: int, indices: Ints) -> Ints:
        """The GPUs with these indices on the host of the device `code`."""
        key = self._keys[code]
        codes = [self.code(key._replace(gpu=index)) for index in range(int(indices.max()) + 1)]
        return np.array(codes)[indices]

    def _number(self, description: Mapping[str, str]) -> int:
        number = self._numbers.setdefault(tuple(description.items()), len(self._descriptions))
        if number == MOST_DEVICES:
            raise BadInput(f"the file names over {MOST_DEVICES:,} GPUs: check its columns")
        if number == len(self._descriptions):
            self._descriptions.append(description)
        return number

    def name_rows(
        self, roles: Mapping[str, int], columns: Columns, names_gpus: bool
    ) -> tuple[Ints, Ints]:
        """Each row's device, and a number for all that the row says of it."""
        parts = [part for part in _PARTS if part in roles]
        rows = list(zip(*(columns[roles[part]] for part in parts), strict=True))
        rows = rows or [()] * len(columns[0])
        distinct = {cells: at for at, cells in enumerate(dict.fromkeys(rows))}
        described = np.fromiter(map(distinct.__getitem__, rows), np.int64, len(rows))
        descriptions = [
            {part: text for part, cell in zip(parts, cells, strict=True) if (text := _text(cell))}
            for cells in distinct
        ]
        keys = [_key(description, parts, names_gpus) for description in descriptions]
        _drop_spliced(keys, descriptions, np.bincount(described).tolist())
        codes = np.array([self.code(key) if key else UNNAMED for key in keys], np.int64)
        numbers = np.array([self._number(description) for description in descriptions])
        return codes[described], numbers[described]

    def observe(self, codes: Ints, described: Ints, times: Floats) -> None:
        """Take the labels of rows that are kept."""
        order = np.argsort(times, kind="stable")
        pairs = (codes << 32 | described)[order]
        _, firsts, counts = np.unique(pairs, return_index=True, return_counts=True)
        for row, count in zip(order[firsts].tolist(), counts.tolist(), strict=True):
            self._describe(int(codes[row]), self._descriptions[described[row]], times[row], count)

    def _describe(self, code: int, description: Mapping[str, str], first: float, rows: int) -> None:
        index = parse_index(description.get("index", ""))
        seen = self._seen.setdefault(code, {})
        name = "" if index is None else str(index)
        seen[name] = min(first, seen.get(name, first))
        for label in description.keys() & {"model", "cluster"}:
            counts = self._labels.setdefault(code, {}).setdefault(label, Counter())
            if len(counts) < 16 or description[label] in counts:
                counts[description[label]] += rows

    @property
    def have_uuids(self) -> bool:
        return all(isinstance(key.gpu, str) and key.gpu for key in self._keys)

    def resolve(self, default_host: str, source: Input) -> list[Device]:
        """The devices that have readings, as the store knows them."""
        options, summary = source.options, source.summary
        keys = {code: key for key, code in self._codes.items() if code in self._seen}
        named = {key.host for key in keys.values()} - {""}
        if options.host and len(named) > 1:
            summary.note("the rows name several hosts, so --host is not used for them")
        elif options.host:
            named = set()
        elif any(not key.host for key in keys.values()):
            summary.note(f"the host is named {default_host} after the file; --host names it")
        slots = _number_slots(list(keys.values()), summary)
        devices = []
        for code, key in keys.items():
            host = key.host if key.host in named else options.host or default_host
            gpu = slots[key.host, key.slot] if key.slot else key.gpu
            common = {
                name: c.most_common(1)[0][0] for name, c in self._labels.get(code, {}).items()
            }
            kind, entity = "gpu", gpu
            if key.instance:
                parent = f"{host}:{gpu}" if isinstance(gpu, int) else gpu
                kind, entity = "mig", f"{parent}/{key.instance}/{key.profile}"
                common |= {"parent": parent, "instance": key.instance, "profile": key.profile}
            labels = []
            for index, first in sorted(self._seen[code].items(), key=lambda pair: pair[1]):
                index = str(gpu) if isinstance(gpu, int) else index
                own = {"gpu": index, **common} if index else common
                labels.append(Labels(kind, entity, int(first), {**own, **options.labels}))
            devices.append(Device(code, host, kind, entity, labels))
        return devices


def _text(cell: str) -> str:
    text = unicodedata.normalize("NFC", " ".join(cell.split()))
    return "" if is_no_value(plain(text)) else text


def _key(description: Mapping[str, str], parts: Sequence[str], names_gpus: bool) -> Key | None:
    if any(len(text) > limits.NAME_CHARS // 2 for text in description.values()):
        return None
    host = re.sub(r"^([^:]+):\d+$", r"\1", description.get("host", ""))
    if not host.isprintable() or ("host" in parts and not host):
        return None
    mig = ("", "")
    if instance := description.get("instance"):
        mig = (instance.removesuffix(".0"), description.get("profile", "unknown"))
    if "uuid" in parts:
        uuid = plain(description.get("uuid", ""))
        if re.fullmatch(r"(?i)(gpu-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", uuid):
            uuid = "GPU-" + uuid[-36:].lower()
        if re.fullmatch(r"(?!MIG-)[\w.-]+", uuid, re.ASCII):
            return Key(host, uuid, "", *mig)
        if uuid:
            return None
    if "index" in parts:
        index = parse_index(description.get("index", ""))
        return None if index is None else Key(host, index, "", *mig)
    if slot := description.get("slot"):
        return Key(host, "", slot, *mig)
    return None if names_gpus else Key(host, 0, "", *mig)


def _drop_spliced(
    keys: list[Key | None], descriptions: Sequence[Mapping[str, str]], rows: Sequence[int]
) -> None:
    """Two writers to one file splice lines that may still have the right number of cells.

    Such a row has a model that its GPU has nowhere else, or a UUID of a length all its own.
    """
    of_key: Counter[Key | None] = Counter()
    usual: Counter[Key | None] = Counter()
    of_length: Counter[int] = Counter()
    for key, description, count in zip(keys, descriptions, rows, strict=True):
        of_key[key] += count
        usual[key] += count * (count > 2)
        of_length[len(description.get("uuid", ""))] += count
    for at, (key, description) in enumerate(zip(keys, descriptions, strict=True)):
        odd_model = rows[at] <= 2 and usual[key] >= max(50, 0.8 * of_key[key])
        odd_uuid = of_length[len(description.get("uuid", ""))] * 100 < of_length.total()
        if (odd_model and "model" in description) or (odd_uuid and rows[at] == 1):
            keys[at] = None


def _number_slots(keys: Sequence[Key], summary: ImportSummary) -> dict[tuple[str, str], int]:
    """The driver numbers GPUs in bus order, and prints them in the order of their numbers."""
    slots = list(dict.fromkeys((key.host, key.slot) for key in keys if key.slot))
    by_bus = all(re.fullmatch(r"[0-9a-fA-F:]+\.\d", slot) for _, slot in slots)
    if slots:
        order = "their bus ids" if by_bus else "their first rows"
        summary.note(f"the rows have no index, so GPUs are numbered in the order of {order}")
    counts: Counter[str] = Counter()
    numbers = {}
    for host, slot in sorted(slots) if by_bus else slots:
        numbers[host, slot] = counts[host]
        counts[host] += 1
    return numbers

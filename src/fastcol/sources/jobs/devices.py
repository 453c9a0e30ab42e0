"""The GPUs and MIG instances that a job can hold, under each name that they go by."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from fastcol.sources.sink import Subject

INDEX = "index"
MINOR = "minor"
# What a scheduler's GPU numbers are: one of those, or positions in a list of minor numbers.
Numbering = str | tuple[int, ...] | None
_DRA_INSTANCE = re.compile(r"(gpu-\d+-mig-.+)-\d+-\d+")


class Device(NamedTuple):
    subject: Subject
    gpu: int  # NVML's index
    minor: int | None
    instance: int | None  # None for a whole GPU
    uuids: tuple[str, ...]
    pids: frozenset[int] | None  # None where the driver does not tell


class Devices:
    def __init__(self, devices: Iterable[Device]) -> None:
        self.all = list(devices)
        self.has_mig = any(device.instance is not None for device in self.all)
        self._named: dict[str, Subject] = {}
        self._numbered: dict[str, dict[str, Subject]] = {INDEX: {}, MINOR: {}}
        for subject, index, minor, instance, uuids, _ in self.all:
            self._named |= dict.fromkeys(uuids, subject)
            if instance is None:
                self._numbered[INDEX][str(index)] = self._numbered[MINOR][str(minor)] = subject
                self._named[f"nvidia{minor}"] = subject
            else:
                parent = subject.id.partition("/")[0]
                names = f"{index}.{instance}", f"nvidia{minor}/gi{instance}"
                self._named |= dict.fromkeys((*names, f"MIG-{parent}/{instance}"), subject)

    def find(
        self, words: Sequence[str], numbering: Numbering, used: Set[Subject] = frozenset()
    ) -> set[Subject] | None:
        """None if there are numbers, and nothing tells what they are.

        The devices that the job has `used` overrule `numbering`, if only another reading fits.
        """
        if numbering is None:
            numbers = {word for word in words if word.isdigit()}
            is_whole_host = numbers == self._numbered[INDEX].keys()
            return self._read(words, INDEX) if is_whole_host or not numbers else None
        expected = self._read(words, numbering)
        if used <= expected:
            return expected
        others = {frozenset(self._read(words, other)) for other in (INDEX, MINOR)}
        fitting = [reading for reading in others if used <= reading]
        return set(fitting[0]) if len(fitting) == 1 else expected

    def _read(self, words: Sequence[str], numbering: str | tuple[int, ...]) -> set[Subject]:
        table: Mapping[str, Subject | None]
        if isinstance(numbering, str):
            table = self._numbered[numbering]
        else:
            by_minor = self._numbered[MINOR]
            table = {str(at): by_minor.get(str(minor)) for at, minor in enumerate(numbering)}
        return {found for word in words if (found := table.get(word) or self._name(word))}

    def instances_claimed(self, names: Iterable[str]) -> dict[str, Subject]:
        """The MIG instances that DRA's names stand for, given all that are claimed on the host.

        A name tells instances of one profile apart by their placement, which is not known here.
        So it counts only where its GPU has one instance of that profile, and one such claim.
        """
        claimed: dict[str, set[str]] = {}
        for name in names:
            if match := _DRA_INSTANCE.fullmatch(name):
                claimed.setdefault(match[1], set()).add(name)
        present: dict[str, list[Subject]] = {}
        for device in self.all if claimed else ():
            if device.instance is not None:
                profile = device.subject.id.rpartition("/")[2].replace(".", "").replace("+", "-")
                present.setdefault(f"gpu-{device.minor}-mig-{profile}", []).append(device.subject)
        return {
            same.pop(): present[kind][0]
            for kind, same in claimed.items()
            if len(same) == len(present.get(kind, ())) == 1
        }

    def _name(self, word: str) -> Subject | None:
        # A shared device's replica, or an older driver's compute instance, follows the name.
        return self._named.get(word) or self._named.get(re.sub(r"(::|/vgpu|/)\d+$", "", word))

"""XIDs and NVSwitch errors as logs tell them, and one event for each however many tell it."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from fastcol.sources.sink import Subject
from fastcol.wire.records import Event, Scalar

NVML, KERNEL, FABRIC_MANAGER = "nvml", "kernel", "fabric manager"
TWIN_S = 10  # how far apart two reports of one error may be
TWINS_KEPT = 1024
MESSAGE_CHARS = 256

# Patterns are compiled when a line first needs them, which on most hosts is never.
_PCI = r"((?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_XID = rf"NVRM: Xid \((?:PCI:)?{_PCI}(?: GPU-I:(\d{{1,4}}))?[^()]{{0,40}}\): (\d{{1,9}})(?:,(.*)|$)"
# The further lines of an SXid, with its severity and data, do not say whether it is fatal.
_SXID = rf"nvidia-nvswitch\d+: SXid \((?:PCI:)?{_PCI}\): (\d{{1,9}}), (Non-fatal|Fatal)\b,?(.*)"
_MANAGED = rf"detected NVSwitch (non-fatal|fatal) error (\d{{1,9}}) on .{{0,40}}bus id {_PCI}(.*)"
_NAMING = rf"NVRM: GPU at PCI:{_PCI}: (GPU-[0-9a-f-]{{36}})"
# A process's name can put any text within a kernel message, but not at its start.
_START = (
    r"^(?:\d+,\d+,\d+,[^;]*;"  # /dev/kmsg
    r"|(?:(?:[\w:.+-]+ +){1,5}?kernel: |kern *:\w+ *: |\d[\dT:,.+-]+ )?"  # syslog, dmesg's options
    r" *(?:<\d+>)?(?:\[[^][]*\] )?)"
)


class Fault(NamedTuple):
    origin: str
    name: str  # xid or sxid
    code: int
    address: str  # see `pci_address`; empty from NVML
    details: dict[str, Scalar]


def pci_address(text: str) -> str:
    """Any tool's spelling as 0000:1b:00, without the function."""
    *domain, bus, device = text.partition(".")[0].lower().split(":")
    return f"{''.join(domain).lstrip('0'):0>4}:{bus}:{device}"


def may_matter(line: bytes) -> bool:
    return b"Xid (" in line or b"NVRM: GPU at" in line or b"detected NVSwitch" in line


def named_gpu(line: str) -> tuple[str, str] | None:
    """The driver gives a GPU's address and UUID before its first XID."""
    match = re.search(_START + _NAMING, line)
    return match and (pci_address(match[1]), match[2])


def parse(line: str) -> Fault | None:
    if match := re.search(_START + _XID, line):
        address, instance, code, rest = match.groups()
        details = _message(rest or "") | ({"instance": int(instance)} if instance else {})
        return Fault(KERNEL, "xid", int(code), pci_address(address), details)
    if match := re.search(_START + _SXID, line):
        origin, (address, code, severity, rest) = KERNEL, match.groups()
    elif match := re.search(_MANAGED, line):
        origin, (severity, code, address, rest) = FABRIC_MANAGER, match.groups()
    else:
        return None
    details = _message(rest) | {"fatal": severity.lower() == "fatal"}
    if link := re.search(r"\b(?:Link|port) (\d{1,4})\b", rest):
        details["link"] = int(link[1])
    return Fault(origin, "sxid", int(code), pci_address(address), details)


def _message(text: str) -> dict[str, Scalar]:
    """Without the process, whose name is its user's business."""
    text = re.sub(r"^ *pid=[^,]*(?:, name=[^,]*)?,?", "", text)
    text = "".join(c if c.isprintable() else " " for c in text[:MESSAGE_CHARS]).strip()
    return {"message": text} if text else {}


class Report(NamedTuple):
    time: int
    subject: Subject
    fault: Fault


class Merger:
    """An error that two origins report is one event; one that an origin reports twice is two."""

    def __init__(self) -> None:
        self._recent: list[tuple[Report, set[str]]] = []
        self._counts: Counter[tuple[int, Subject, str]] = Counter()

    def events(self, reports: Iterable[Report]) -> list[Event]:
        """The kernel's reports say the most, so they win over those of the same call."""
        events = []
        for report in sorted(reports, key=lambda one: (one.time, one.fault.origin != KERNEL)):
            self._recent = [one for one in self._recent if abs(one[0].time - report.time) <= TWIN_S]
            del self._recent[:-TWINS_KEPT]
            twins = (told for first, told in self._recent if _is_twin(first, told, report))
            if (origins := next(twins, None)) is not None:
                origins.add(report.fault.origin)
            else:
                events.append(self._event(report))
                self._recent.append((report, {report.fault.origin}))
        return events

    def _event(self, report: Report) -> Event:
        """The key rests on the error alone, so that reading a log twice changes nothing."""
        time, subject, fault = report
        fields: dict[str, Scalar] = {fault.name: fault.code, **fault.details}
        stem = str(fault.code)
        if subject.kind == "host" and fault.address:
            fields["bus_id"], stem = fault.address, f"{stem}@{fault.address}"
        if len(self._counts) > TWINS_KEPT:
            self._counts = Counter({key: n for key, n in self._counts.items() if key[0] == time})
        self._counts[time, subject, stem] += 1
        key = f"{stem}.{self._counts[time, subject, stem]}"
        return Event(*subject, time, fault.name, key, fields)


def _is_twin(first: Report, told: set[str], second: Report) -> bool:
    if second.fault.origin in told or first.fault[1:3] != second.fault[1:3]:
        return False
    if first.fault.name == "sxid":
        return first.fault.address == second.fault.address
    # An XID is on the host where its origin could not tell the GPU.
    return first.subject == second.subject or "host" in (first.subject.kind, second.subject.kind)

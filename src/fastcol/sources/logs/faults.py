"""XIDs and NVSwitch errors as logs tell them, and one event for each however many tell it."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from fastcol.sources.sink import Subject
from fastcol.wire.records import Event, Scalar

NVML, KERNEL, FABRIC_MANAGER = "nvml", "kernel", "fabric manager"
BUS_CHECK = "bus check"  # the kernel's words for a GPU off the bus, which may come with no XID
OFF_BUS_XID, RECOVERY_XID = 79, 154
GRADED_XIDS = range(144, 151)  # NVLink errors whose text says whether they are fatal
DUPLICATE_S = 10  # how far apart two reports of one error may be
RECENT_KEPT = 1024
MESSAGE_CHARS = 256

# Patterns are compiled when a line first needs them, which on most hosts is never.
_PCI = r"((?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2})(?:\.\d)?"
_XID = rf"NVRM: Xid \((?:PCI:)?{_PCI}(?: GPU-I:(\d{{1,4}}))?[^()]{{0,40}}\): (\d{{1,9}})(?:,(.*)|$)"
# The further lines of an SXid, with its severity and data, do not say whether it is fatal.
_SXID = rf"nvidia-nvswitch\d+: SXid \((?:PCI:)?{_PCI}\): (\d{{1,9}}), (Non-fatal|Fatal)\b,?(.*)"
_MANAGED = rf"detected NVSwitch (non-fatal|fatal) error (\d{{1,9}}) on .{{0,40}}bus id {_PCI}(.*)"
_NAMING = rf"NVRM: GPU at PCI:{_PCI}: (GPU-[0-9a-f-]{{36}})"
_PROBED = rf"NVRM: The NVIDIA GPU {_PCI}"
_OFF_BUS_TEXT = "GPU has fallen off the bus."
_NO_ANSWER = "fallen off the bus and is not responding"
_OFF_BUS = rf"(?:NVRM: GPU (?:at )?{_PCI}(?:: GPU)? has fallen off the bus|{_PROBED}.*{_NO_ANSWER})"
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
    return b"NVRM: " in line or b"Xid (" in line or b"detected NVSwitch" in line


class Joiner:
    """One message takes three lines, of which only the first has the GPU's address."""

    _begun = ""

    def whole(self, line: str) -> str:
        if "The NVIDIA GPU" in line and re.search(_START + _PROBED, line):
            self._begun = "" if _NO_ANSWER in line else line
        elif self._begun and re.search(f"{_START}NVRM: (?:system has )?{_NO_ANSWER}", line):
            line, self._begun = f"{self._begun} {_NO_ANSWER}", ""
        return line


def named_gpu(line: str) -> tuple[str, str] | None:
    """The driver gives a GPU's address and UUID before its first XID."""
    match = re.search(_START + _NAMING, line)
    return match and (pci_address(match[1]), match[2])


def parse(line: str) -> Fault | None:
    if match := re.search(_START + _XID, line):
        address, instance, code, rest = match.groups()
        details = _message(rest or "") | ({"instance": int(instance)} if instance else {})
        details |= _severity(int(code), details)
        return Fault(KERNEL, "xid", int(code), pci_address(address), details)
    if match := re.search(_START + _OFF_BUS, line):
        address = pci_address(match[1] or match[2])
        return Fault(BUS_CHECK, "xid", OFF_BUS_XID, address, _message(_OFF_BUS_TEXT))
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


def grade(fields: Mapping[str, Any]) -> dict[str, Any]:
    """An XID event's fields, with what its message says of its severity."""
    return {**_severity(fields.get("xid"), fields), **fields}


def _severity(code: object, details: Mapping[str, object]) -> dict[str, Scalar]:
    text = str(details.get("message"))
    if code in GRADED_XIDS and (match := re.search(r"(?i)\b(non-?)?fatal\b", text)):
        return {"fatal": not match[1]}
    if code == RECOVERY_XID and (match := re.search(r"\) to 0x([0-9a-f]{1,4}) \(", text)):
        return {"recovery_action": int(match[1], 16)}
    return {}


def _message(text: str) -> dict[str, Scalar]:
    """Without the process, whose name is its user's business."""
    text = re.sub(r"^ *pid=[^,]*(?:, name=[^,]*)?,?", "", text)
    text = "".join(c if c.isprintable() else " " for c in text[:MESSAGE_CHARS]).strip()
    return {"message": text} if text else {}


class Report(NamedTuple):
    time: int
    subject: Subject
    fault: Fault


def is_new_kind(report: Report, held: Sequence[Report], most: int) -> bool:
    """Whether it is unlike those that are held. A storm of one error must not crowd it out."""

    def kind(one: Report) -> object:
        details = one.fault.details
        return one.subject, one.fault[1:4], details.get("fatal"), details.get("recovery_action")

    own = kind(report)
    return len(held) < most and all(kind(one) != own for one in held)


class _Recorded(NamedTuple):
    first: Report
    origins: set[str]
    event: Event


class Merger:
    """An error that two origins report is one event; one that an origin reports twice is two."""

    def __init__(self) -> None:
        self._recent: list[_Recorded] = []
        self._counts: Counter[tuple[int, Subject, str]] = Counter()

    def events(self, reports: Iterable[Report]) -> list[Event]:
        """The kernel's report says the most. Where it comes second, the event is given again."""
        events = {}
        for report in sorted(reports, key=lambda one: (one.time, one.fault.origin != KERNEL)):
            self._recent = [
                one for one in self._recent if abs(one.first.time - report.time) <= DUPLICATE_S
            ]
            del self._recent[:-RECENT_KEPT]
            if same := next((one for one in self._recent if _is_duplicate(one, report)), None):
                same.origins.add(report.fault.origin)
                if report.fault.origin != KERNEL:
                    continue
                event = same.event._replace(fields={**same.event.fields, **report.fault.details})
            else:
                event = self._event(report)
                self._recent.append(_Recorded(report, {report.fault.origin}, event))
            events[event[:5]] = event
        return list(events.values())

    def _event(self, report: Report) -> Event:
        """The key rests on the error alone, so that reading a log twice changes nothing."""
        time, subject, fault = report
        fields: dict[str, Scalar] = {fault.name: fault.code, **fault.details}
        stem = str(fault.code)
        if subject.kind == "host" and fault.address:
            fields["bus_id"], stem = fault.address, f"{stem}@{fault.address}"
        if len(self._counts) > RECENT_KEPT:
            self._counts = Counter({key: n for key, n in self._counts.items() if key[0] == time})
        self._counts[time, subject, stem] += 1
        key = f"{stem}.{self._counts[time, subject, stem]}"
        return Event(*subject, time, fault.name, key, fields)


def _is_duplicate(known: _Recorded, second: Report) -> bool:
    first, origin = known.first, second.fault.origin
    # The driver probes a dead GPU several times a second.
    if (origin in known.origins and origin != BUS_CHECK) or first.fault[1:3] != second.fault[1:3]:
        return False
    if first.fault.address and second.fault.address:
        return first.fault.address == second.fault.address
    # An XID is on the host where its origin could not tell the GPU.
    return first.subject == second.subject or "host" in (first.subject.kind, second.subject.kind)

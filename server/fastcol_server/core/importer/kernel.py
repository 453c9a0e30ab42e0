"""XIDs and NVSwitch errors in dmesg's output, /dev/kmsg, syslog or Fabric Manager's log."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.sources.logs import faults
from fastcol.sources.sink import Subject
from fastcol_server.core.importer.files.clock import read_times
from fastcol_server.core.importer.files.tables import is_gpu_log
from fastcol_server.core.importer.reader import Evidence, Input, Reader

FAULTS_MAX = 200_000
NO_DATES = (
    "its errors have no dates. Save the log with `dmesg --time-format iso` or `journalctl -k -o "
    "short-iso`, or give the time of the boot, as `uptime -s` prints it, with --start TIME"
)
_UPTIME = re.compile(r"\s*(?:<\d+>)?\[ *(\d{1,10}\.\d+)\] |\d+,\d+,(\d{1,16}),[^;]{1,80};")
_DATE = r"(?:[A-Z][a-z]{2} +){1,2}\d\d?(?: \d{4})? \d\d:\d\d:\d\d(?:\.\d+)?(?: \d{4}(?=\]))?"
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
# The host is there only in syslog's form.
_DATED = re.compile(
    rf"\[?({_DATE}|{_ISO})\]? (?:(?!NVRM)([\w.-]{{1,128}}) [\w./-]+(?:\[\d+\])?: )?"
)
_SIGNS = re.compile(r"NVRM: |nvidia-nvswitch\d| kernel: |\] \[(?:INFO|ERROR|WARNING)\] \[tid \d+\]")


class _Found(NamedTuple):
    line: int
    host: str
    date: str
    uptime_s: float | None
    uuid: str | None
    fault: faults.Fault


def _recognises(source: Input) -> bool:
    lines = [text for _, text in source.file.head]
    if is_gpu_log(source.file):
        return False
    stamped = sum(bool(_UPTIME.match(text)) for text in lines)
    in_syslog = sum(bool((match := _DATED.match(text)) and match[2]) for text in lines)
    in_dmesg = sum(
        bool(re.match(rf"\[{_DATE}\] |\S{{19}},\d{{6}}[+-]\S+ ", text)) for text in lines
    )
    return max(stamped, in_syslog, in_dmesg) * 2 > len(lines) or any(map(_SIGNS.search, lines))


def _scan(source: Input) -> Iterator[_Found]:
    uuids: dict[tuple[str, str], str] = {}
    joiners, host = defaultdict[str, faults.Joiner](faults.Joiner), ""
    for line, text in source.file.lines():
        if not faults.may_matter(text.encode(errors="replace")):
            continue
        # The journal indents a message's further lines, and gives them no date or host.
        if not text.startswith(" "):
            host = (dated[2] or "") if (dated := _DATED.match(text)) else ""
        text = joiners[host].whole(text)
        dated, uptime = _DATED.match(text), _UPTIME.match(text)
        date = dated[1] if dated else ""
        if named := faults.named_gpu(text):
            uuids[host, named[0]] = named[1]
        elif fault := faults.parse(text):
            uptime_s = (float(uptime[1] or 0) or int(uptime[2] or 0) / 1e6) if uptime else None
            uuid = uuids.get((host, fault.address)) if fault.name == "xid" else None
            yield _Found(line, host, date, uptime_s, uuid, fault)
        elif re.search(r"NVRM: Xid \(|SXid \(.*[Ff]atal", text):
            source.summary.skipped.add("errors that are garbled or follow other text", [line])


def _times(found: list[_Found], source: Input) -> list[float]:
    dates = [one.date for one in found if one.date]
    if found and not dates and source.options.start is None:
        raise BadInput(NO_DATES)
    read = iter(read_times(dates, source).tolist() if dates else ())
    times = []
    for one in found:
        if one.date:
            time = next(read)
        elif source.options.start is None:
            time = math.nan
        else:
            time = source.options.start + (one.uptime_s or 0)
            if one.uptime_s is None:
                source.summary.note("errors with no time at all are dated --start")
        times.append(time if time <= source.options.now + limits.FUTURE_S else math.nan)
    return times


def _read(source: Input) -> None:
    found = list(islice(_scan(source), FAULTS_MAX + 1))
    if len(found) > FAULTS_MAX:
        raise BadInput(f"it has over {FAULTS_MAX:,} errors: split the file")
    times = _times(found, source)
    host_named = source.host_names({one.host for one in found})
    reports = defaultdict(list)
    for one, time in zip(found, times, strict=True):
        if math.isnan(time):
            source.summary.skipped.add("errors with no usable time", [one.line])
            continue
        host = host_named(one.host)
        if one.fault.name == "xid" and not one.uuid:
            source.summary.note("XIDs whose GPU's UUID is not in the log are on the host")
        subject = Subject("gpu", one.uuid) if one.uuid else Subject("host", host)
        reports[host].append(faults.Report(int(time), subject, one.fault))
        source.summary.cover(int(time), int(time))
    source.summary.found.update({"XIDs": 0, "SXids": 0})
    for host, some in reports.items():
        events = faults.Merger().events(some)
        source.summary.found.update("XIDs" if event.name == "xid" else "SXids" for event in events)
        source.store(host, events)


READER = Reader("kernel or Fabric Manager log", _recognises, _read, Evidence.LOG_LINES)

"""XIDs and NVSwitch errors in dmesg's output, /dev/kmsg, syslog or Fabric Manager's log."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.sources.logs import faults
from fastcol.sources.sink import Subject
from fastcol.wire.records import Batch
from fastcol_server.core.importer import host_files
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import TextFile
from fastcol_server.core.importer.reader import ImportSummary, Reader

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


def _recognises(file: TextFile) -> bool:
    lines = [text for _, text in file.head]
    if host_files.is_gpu_log(file):
        return False
    stamped = sum(bool(_UPTIME.match(text)) for text in lines)
    in_syslog = sum(bool((match := _DATED.match(text)) and match[2]) for text in lines)
    in_dmesg = sum(
        bool(re.match(rf"\[{_DATE}\] |\S{{19}},\d{{6}}[+-]\S+ ", text)) for text in lines
    )
    return max(stamped, in_syslog, in_dmesg) * 2 > len(lines) or any(map(_SIGNS.search, lines))


def _scan(file: TextFile, account: ImportSummary) -> Iterator[_Found]:
    uuids: dict[tuple[str, str], str] = {}
    joiners, host = defaultdict[str, faults.Joiner](faults.Joiner), ""
    for line, text in file.lines():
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
            account.skipped.add("errors that are garbled or follow other text", [line])


def _times(
    found: list[_Found], file: TextFile, options: Options, account: ImportSummary
) -> list[float]:
    dates = [one.date for one in found if one.date]
    if found and not dates and options.start is None:
        raise BadInput(NO_DATES)
    read = iter(host_files.read_times(dates, file, options, account).tolist() if dates else ())
    times = []
    for one in found:
        if one.date:
            time = next(read)
        elif options.start is None:
            time = math.nan
        else:
            time = options.start + (one.uptime_s or 0)
            if one.uptime_s is None:
                host_files.note(account, "errors with no time at all are dated --start")
        times.append(time if time <= options.now + limits.FUTURE_S else math.nan)
    return times


def _read(file: TextFile, options: Options, account: ImportSummary) -> Iterator[Batch]:
    found = []
    for one in _scan(file, account):
        found.append(one)
        if len(found) > FAULTS_MAX:
            raise BadInput(f"it has over {FAULTS_MAX:,} errors: split the file")
    times = _times(found, file, options, account)
    names = host_files.Hosts({one.host for one in found}, file, options, account)
    reports = defaultdict(list)
    for one, time in zip(found, times, strict=True):
        if math.isnan(time):
            account.skipped.add("errors with no usable time", [one.line])
            continue
        host = names[one.host]
        if one.fault.name == "xid" and not one.uuid:
            host_files.note(account, "XIDs whose GPU's UUID is not in the log are on the host")
        subject = Subject("gpu", one.uuid) if one.uuid else Subject("host", host)
        reports[host].append(faults.Report(int(time), subject, one.fault))
        account.cover(int(time), int(time))
    account.found.update({"XIDs": 0, "SXids": 0})
    for host, some in reports.items():
        events = faults.Merger().events(some)
        account.found.update("XIDs" if event.name == "xid" else "SXids" for event in events)
        yield from host_files.batches(host, events)


READER = Reader("kernel or Fabric Manager log", _recognises, _read)

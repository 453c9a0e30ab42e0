"""`lldpctl -f json`, after what `rdma link` or `ibdev2netdev` prints to name the RDMA ports."""

import re
from collections import defaultdict
from collections.abc import Iterator

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.sources.nics import lldp
from fastcol.wire.records import Batch, Links, Record
from fastcol_server.core.importer import host_files
from fastcol_server.core.importer.files.options import Options
from fastcol_server.core.importer.files.text import TextFile
from fastcol_server.core.importer.reader import ImportSummary, Reader

TEXT_CHARS = 16 << 20
UNNAMED = (
    "NICs are named after their interfaces. To join the agent's, which have RDMA names, save "
    "`rdma link; lldpctl -f json`"
)
_START = re.compile(r'\{\s*"lldp"\s*:')
_NAMING = re.compile(
    r"^(?:link )?([\w.-]{1,64})(?:/| port )(\d{1,3}) (?:==>|.* netdev) ([\w.:@-]{1,15})",
    re.A | re.M,
)


def _recognises(file: TextFile) -> bool:
    return bool(_START.search(next(file.pieces(), "")))


def _read(file: TextFile, options: Options, account: ImportSummary) -> Iterator[Batch]:
    text = ""
    for piece in file.pieces():
        if len(text := text + piece) > TEXT_CHARS:
            raise BadInput("it is too large for one host's neighbours")
    start = _START.search(text)
    assert start
    end = text.rfind("}") + 1
    seen = lldp.neighbours(text[start.start() : end])
    around = f"{text[: start.start()]}\n{text[end:]}"
    nics = {netdev: f"{device}/{port}" for device, port, netdev in _NAMING.findall(around)}
    account.found.update({"NICs": 0, "switch ports": 0})
    if not seen:
        return
    if not nics:
        host_files.note(account, UNNAMED)
    elif others := sorted(seen.keys() - nics.keys()):
        host_files.note(account, f"left out, as they have no RDMA port: {', '.join(others)}")
    host, time = (
        host_files.host_of(file, options, account),
        host_files.one_time(file, options, account),
    )
    peers = defaultdict(set)
    for interface, ports in seen.items():
        if interface in nics or (not nics and re.fullmatch(r"[!-.0-~]{1,64}", interface)):
            peers[nics.get(interface, f"{interface}/1")].update(ports)
    records: list[Record] = []
    for nic, names in peers.items():
        ends = [("port", name) for name in sorted(names)[: limits.PEERS_IN_RECORD]]
        records.append(Links("nic", f"{host}/{nic}", time, "lldp", ends))
        account.found.update({"NICs": 1, "switch ports": len(ends)})
    account.cover(time, time)
    yield from host_files.batches(host, records)


READER = Reader("LLDP neighbours", _recognises, _read)

"""`lldpctl -f json`, after what `rdma link` or `ibdev2netdev` prints to name the RDMA ports."""

import re
from collections import defaultdict

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.sources.nics import lldp
from fastcol.wire.records import Links, Record
from fastcol_server.core.importer.reader import Input, Reader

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


def _read(source: Input) -> None:
    text = ""
    for piece in source.file.pieces():
        if len(text := text + piece) > TEXT_CHARS:
            raise BadInput("it is too large for one host's neighbours")
    start = _START.search(text)
    assert start
    end = text.rfind("}") + 1
    seen = lldp.neighbours(text[start.start() : end])
    around = f"{text[: start.start()]}\n{text[end:]}"
    nics = {netdev: f"{device}/{port}" for device, port, netdev in _NAMING.findall(around)}
    source.summary.found.update({"NICs": 0, "switch ports": 0})
    if not seen:
        return
    if not nics:
        source.summary.note(UNNAMED)
    elif others := sorted(seen.keys() - nics.keys()):
        source.summary.note(f"left out, as they have no RDMA port: {', '.join(others)}")
    host, time = source.default_host(), source.default_time()
    peers = defaultdict(set)
    for interface, ports in seen.items():
        if interface in nics or (not nics and re.fullmatch(r"[!-.0-~]{1,64}", interface)):
            peers[nics.get(interface, f"{interface}/1")].update(ports)
    records: list[Record] = []
    for nic, names in peers.items():
        ends = [("port", name) for name in sorted(names)[: limits.PEERS_IN_RECORD]]
        records.append(Links("nic", f"{host}/{nic}", time, "lldp", ends))
        source.summary.found.update({"NICs": 1, "switch ports": len(ends)})
    source.summary.cover(time, time)
    source.store(host, records)


READER = Reader("LLDP neighbours", lambda source: _START.search(source.file.start), _read)

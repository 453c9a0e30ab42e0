"""The switches to subscribe to, and what to ask of each."""

from argparse import ArgumentTypeError
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fastcol.cli.values import address
from fastcol.errors import BadInput
from fastcol_server.core.importer.sheet import naming, open_sheet
from fastcol_server.core.util.text import quote
from fastcol_server.features.fabric.switches.leaves import is_fit

GNMI_PORT = 9339
_COLUMNS = ("switch", "address", "paths", "tls", "tls_name")


class Subscription(NamedTuple):
    path: str
    target: str = ""
    is_sampled: bool = True


_INTERFACE = "interfaces/interface[name=*]"
_WJH = f"{_INTERFACE}/wjh/aggregate"
# Each is a stream of its own, since a switch refuses a whole request for one path that it lacks.
PATHS: Mapping[str, tuple[Subscription, ...]] = {
    "openconfig": (
        Subscription(f"{_INTERFACE}/state"),
        Subscription(f"{_INTERFACE}/ethernet/state"),
        Subscription("qos/interfaces/interface[interface-id=*]"),
    ),
    "sonic": (
        Subscription("COUNTERS/Ethernet*", "COUNTERS_DB"),
        Subscription("COUNTERS/Ethernet*/Queues", "COUNTERS_DB"),
        Subscription("COUNTERS/Ethernet*/Pfcwd", "COUNTERS_DB"),
        Subscription("PERIODIC_WATERMARKS/Ethernet*/PriorityGroups", "COUNTERS_DB"),
    ),
    "wjh": (
        Subscription(f"{_WJH}/l1/state/drop", "netq", False),
        *(
            Subscription(
                f"{_WJH}/{layer}/reasons/reason[id=*][severity=*]/state/drop", "netq", False
            )
            for layer in ("l2", "router", "tunnel", "acl", "buffer")
        ),
    ),
}


class Target(NamedTuple):
    switch: str
    address: str
    paths: list[str]
    tls: bool = True
    tls_name: str = ""


def read_targets(path: Path) -> list[Target]:
    """A switch may have several rows, as when What Just Happened is on a port of its own."""
    targets: list[Target] = []
    no_header = "no header has a 'switch' column; it should read: switch,address,paths"
    with open_sheet(path, lambda header: "switch" in header, no_header) as sheet:
        if unknown := [name for name in sheet.header if name and name not in _COLUMNS]:
            raise BadInput(f"there is no column '{unknown[0]}', only {', '.join(_COLUMNS)}")
        for line, row in sheet.rows:
            with naming(f"line {line}"):
                target = _target(row)
                if any(target[:2] == other[:2] for other in targets):
                    raise BadInput(f"{target.switch} is there twice with one address")
            targets.append(target)
        if not targets:
            raise BadInput("it lists no switch")
    return targets


def _target(row: Mapping[str, str]) -> Target:
    switch, paths = row.get("switch", ""), row.get("paths", "openconfig").lower().split()
    if not is_fit(switch) or "/" in switch:
        raise BadInput(f"{quote(switch)} cannot be a switch's name")
    if unknown := [name for name in paths if name not in PATHS]:
        raise BadInput(f"'paths' takes any of {', '.join(PATHS)}, not {quote(unknown[0])}")
    if (tls := row.get("tls", "on").lower()) not in ("on", "off"):
        raise BadInput(f"'tls' takes on or off, not {quote(tls)}")
    where = row.get("address", switch)
    try:
        parsed = address(f"{where}:{GNMI_PORT}" if ":" not in where or where[-1] == "]" else where)
    except ArgumentTypeError as error:
        raise BadInput(str(error)) from None
    paths = list(dict.fromkeys(paths))
    return Target(switch, str(parsed), paths, tls == "on", row.get("tls_name", ""))


class Access(NamedTuple):
    """Files, which are read at each connection and so can be replaced under a running server."""

    login_file: str | None = None
    ca_file: str | None = None
    client_cert: str | None = None
    client_key: str | None = None

    def login(self) -> list[tuple[str, str]]:
        if not self.login_file:
            return []
        line = _read(self.login_file).decode("utf-8-sig", "replace").strip("\r\n")
        user, colon, password = line.partition(":")
        if not (user and colon and line.isascii() and line.isprintable()):
            raise BadInput(f"{self.login_file} must hold one line, USER:PASSWORD, in ASCII")
        return [("username", user), ("password", password)]

    def pems(self) -> tuple[bytes | None, bytes | None, bytes | None]:
        """The signers, the key and the certificate."""
        paths = self.ca_file, self.client_key or self.client_cert, self.client_cert
        signers, key, certificate = (_pem(path) if path else None for path in paths)
        return signers, key, certificate


def _pem(path: str) -> bytes:
    if b"-----BEGIN " not in (data := _read(path)):
        raise BadInput(f"{path} is not in the PEM format")
    return data


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None

"""The switch port at the end of each cable, from `lldpctl -f json`."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from typing import Any

from fastcol import limits
from fastcol.errors import BadInput, Unavailable

SOCKETS = ("/run/lldpd.socket", "/var/run/lldpd.socket", "/run/lldpd/lldpd.socket")
TIMEOUT_S = 10
NO_DAEMON = "lldpd is not running: install and start it"


def ask(root: str) -> dict[str, list[str]]:
    """As `neighbours`, from the host's lldpd. Raises Unavailable."""
    path = next((root + path for path in SOCKETS if os.path.exists(root + path)), None)
    if path is None:
        raise Unavailable(NO_DAEMON)
    program = shutil.which("lldpctl") or shutil.which("lldpctl", path="/usr/sbin:/usr/local/sbin")
    if program is None:
        raise Unavailable("lldpctl is not on PATH: install lldpd where the agent runs")
    try:
        done = subprocess.run(
            [program, "-u", path, "-f", "json"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT_S,
        )
        if done.returncode:
            raise Unavailable(f"lldpctl fails: give this user access to {path}, by lldpd's group")
        return neighbours(done.stdout.decode(errors="replace"))
    except (OSError, subprocess.TimeoutExpired, BadInput) as error:
        raise Unavailable(f"lldpctl gives no answer: {error}") from None


def neighbours(text: str) -> dict[str, list[str]]:
    """For each interface, the ports that it sees, as SWITCH/NAME."""
    found: dict[str, list[str]] = {}
    try:
        for interfaces in _each(json.loads(text, strict=False)["lldp"].get("interface")):
            for interface, seen in interfaces.items():
                for neighbour in _each(seen):
                    if port := _port(neighbour):
                        found.setdefault(interface, []).append(port)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"its JSON is damaged ({error})") from None
    except (AttributeError, LookupError, TypeError):
        raise BadInput("it is not laid out as `lldpctl -f json` writes it") from None
    return found


def _each(value: Any) -> Iterator[Any]:
    """lldpctl writes a list only where there are several."""
    yield from value if isinstance(value, list) else [value] if value else []


def _port(neighbour: Any) -> str | None:
    chassis, port = neighbour.get("chassis"), neighbour.get("port")
    if not chassis or not port:
        return None
    if "value" in chassis.get("id", ()):  # it has no name
        switch = chassis["id"]["value"]
    else:
        switch, chassis = next(iter(chassis.items()))
    roles = {one["type"] for one in _each(chassis.get("capability")) if one["enabled"]}
    if roles and not roles & {"Bridge", "Router"}:
        return None
    name = port["id"]["value"]
    if port["id"]["type"] == "mac":
        name = port.get("descr") or name
    whole: str = switch.replace("/", "_") + "/" + name
    is_usable = switch and name and whole.isprintable() and len(whole) <= limits.NAME_CHARS
    return whole if is_usable else None

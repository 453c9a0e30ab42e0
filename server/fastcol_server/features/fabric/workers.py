"""`fastcol server --switches`: child processes that stream the switches' counters over gNMI."""

import argparse
import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from fastcol import extras
from fastcol.cli.values import duration
from fastcol.errors import BadInput, Unavailable
from fastcol.wire.frames import Body, FrameType
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.folder.service import Server, Service
from fastcol_server.core.ingest.pipeline import Answer
from fastcol_server.core.util.children import Child, worker
from fastcol_server.core.util.times import parse_duration
from fastcol_server.features.fabric.switches.switch import Switch
from fastcol_server.features.fabric.switches.targets import Access, Target, read_targets

log = logging.getLogger(__name__)

SWITCHES_IN_PROCESS = 32
SEND_EVERY_S = 5
BATCHES_HELD = 256  # for each switch, while the server cannot store them


class Settings(NamedTuple):
    targets: list[Target]
    access: Access
    every_s: int


class SwitchStreaming(Service):
    @staticmethod
    def configure(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument_group("streaming from switches").add_argument
        add(
            "--switches",
            type=Path,
            metavar="FILE",
            help="a CSV of switches to subscribe to over gNMI",
        )
        add(
            "--switch-every",
            metavar="DURATION",
            type=duration,
            default="10s",
            help="between samples (default: 10s)",
        )
        add("--switch-auth-file", metavar="FILE", help="a file that holds USER:PASSWORD")
        add(
            "--switch-ca-file", metavar="FILE", help="who signed the switches' certificates, as PEM"
        )
        add(
            "--switch-client-cert",
            metavar="FILE",
            help="a certificate, for switches that ask for one",
        )
        add("--switch-client-key", metavar="FILE", help="its key, if that is in a file of its own")

    def __init__(self, args: argparse.Namespace, knows_callers: bool) -> None:
        self._shares = _shares(args)

    def start(self, server: Server) -> list[Child]:
        if server.catalog.simulated:  # real data stays out of a demo
            return []
        return [worker("gNMI process", _main, server.folder, share) for share in self._shares]


def _shares(args: argparse.Namespace) -> list[Settings]:
    if not args.switches:
        return []
    if not find_spec("pygnmi"):  # it is not imported here, since gRPC does not bear forks
        extras.require("pygnmi", "gnmi", "--switches")
    if not 1 <= (every_s := parse_duration(args.switch_every)) <= 3600:
        raise BadInput(f"--switch-every must be from 1s to 1h, not {args.switch_every}")
    if args.switch_client_key and not args.switch_client_cert:
        raise BadInput("--switch-client-key needs --switch-client-cert")
    targets = read_targets(args.switches)
    access = Access(
        args.switch_auth_file, args.switch_ca_file, args.switch_client_cert, args.switch_client_key
    )
    access.pems()  # so that a wrong file stops the start
    if access.login() and (plain := [one.switch for one in targets if not one.tls]):
        log.warning("the password goes unencrypted to %s", ", ".join(plain))
    names = list(dict.fromkeys(one.switch for one in targets))
    count = -(-len(names) // SWITCHES_IN_PROCESS)
    shares = ([one for one in targets if one.switch in names[n::count]] for n in range(count))
    return [Settings(share, access, every_s) for share in shares]


async def deliver(switch: Switch, send: Callable[[Body], Answer]) -> None:
    held: deque[tuple[int, Body]] = deque()  # each with its number of records
    refusal = None
    while True:
        await asyncio.sleep(min(switch.interval, SEND_EVERY_S))
        held += ((len(batch.records), batch.encode()) for batch in switch.batches(time.time()))
        while len(held) > BATCHES_HELD:
            switch.lost["dropped_rows"] += held.popleft()[0]
        try:
            while held:
                if (answer := await asyncio.to_thread(send, held[0][1])).type == FrameType.RETRY:
                    break
                held.popleft()
                if answer.type != FrameType.STORED and answer.details != refusal:
                    log.error("a batch of %s was refused: %s", switch.name, answer.details)
                    refusal = answer.details
        except Unavailable as error:
            log.debug("the batches of %s wait: %s", switch.name, error)


async def stream(
    targets: Sequence[Target], access: Access, every_s: int, send: Callable[[Body], Answer]
) -> None:
    from fastcol_server.features.fabric.switches.gnmi import Subscriber

    switches = {one.switch: Switch(one.switch, every_s) for one in targets}
    await asyncio.gather(
        *(Subscriber(one, access, switches[one.switch]).run() for one in targets),
        *(deliver(switch, send) for switch in switches.values()),
    )


def _main(folder: Folder, settings: Settings) -> None:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it would log each failed handshake
    os.environ.setdefault("GRPC_DNS_RESOLVER", "native")  # names resolve as for other programs
    ingest = folder.ingest_client()
    asyncio.run(stream(*settings, lambda body: ingest([body])[0]))

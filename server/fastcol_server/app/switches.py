"""`fastcol server --switches`: child processes that stream the switches' counters over gNMI."""

import argparse
import asyncio
import json
import logging
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from fastcol import extras
from fastcol.cli.values import duration
from fastcol.errors import BadInput, Unavailable
from fastcol.wire.frames import Body, FrameType
from fastcol_server.app.children import Child, as_child
from fastcol_server.app.folder import INGEST_SOCKET, Folder
from fastcol_server.ingest.pipeline import Answer
from fastcol_server.ingest.relay import relay
from fastcol_server.inputs.switches.switch import Switch
from fastcol_server.inputs.switches.targets import Access, Target, read_targets
from fastcol_server.times import parse_duration

log = logging.getLogger(__name__)

SWITCHES_IN_PROCESS = 32
SEND_EVERY_S = 5
BATCHES_HELD = 256  # for each switch, while the server cannot store them


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("streaming from switches").add_argument
    add("--switches", type=Path, metavar="FILE", help="a CSV of switches to subscribe to over gNMI")
    add(
        "--switch-every",
        metavar="DURATION",
        type=duration,
        default="10s",
        help="between samples (default: 10s)",
    )
    add("--switch-auth-file", metavar="FILE", help="a file that holds USER:PASSWORD")
    add("--switch-ca-file", metavar="FILE", help="who signed the switches' certificates, as PEM")
    add("--switch-client-cert", metavar="FILE", help="a certificate, for switches that ask for one")
    add("--switch-client-key", metavar="FILE", help="its key, if that is in a file of its own")


def children(args: argparse.Namespace, folder: Folder) -> list[Child]:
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
    arguments = ["-m", __name__, str(folder.path)]
    return [
        Child("gNMI process", [*arguments, json.dumps([every_s, access, share])])
        for share in shares
    ]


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
    from fastcol_server.inputs.switches.gnmi import Subscriber

    switches = {one.switch: Switch(one.switch, every_s) for one in targets}
    await asyncio.gather(
        *(Subscriber(one, access, switches[one.switch]).run() for one in targets),
        *(deliver(switch, send) for switch in switches.values()),
    )


def _main(folder: Folder, settings: str) -> None:
    every_s, access, targets = json.loads(settings)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it would log each failed handshake
    os.environ.setdefault("GRPC_DNS_RESOLVER", "native")  # names resolve as for other programs
    send = partial(relay, partial(folder.connect, INGEST_SOCKET))
    asyncio.run(stream([Target(*one) for one in targets], Access(*access), every_s, send))


if __name__ == "__main__":
    with as_child():
        _main(Folder(sys.argv[1]), sys.argv[2])

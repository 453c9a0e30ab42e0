"""An agent with a list of servers."""

import asyncio
import random
import time
from collections import Counter

import pytest

from fastcol.agent import link
from fastcol.agent.batch_sender import BatchSender
from fastcol.agent.encoded_batch import EncodedBatch, Losses, Priority
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import Spool
from fastcol.cli.values import address
from fastcol.wire.credentials import Credentials
from fastcol.wire.records import Batch, Source, Status
from tests.agent.conftest import wait_for
from tests.agent.receiver import Receiver


@pytest.fixture
def receivers():
    made = [Receiver(), Receiver()]
    yield made
    for one in made:
        one.close()


def link_to(receivers, host, sender):
    servers = [address(one.address) for one in receivers]
    return link.Link(link.Route(servers, Credentials(), False), host, sender)


def sender_of(folder, host):
    losses = Losses()
    queue = SendQueue(Spool(str(folder), 1 << 20, losses), losses)
    return queue, BatchSender(host, queue, random.Random(1), timeout_s=0.5)


def test_the_seconds_go_on_at_the_other_server(site, receivers):
    site = site()
    for one in receivers:
        one.listen()
    site.start_agent("--server", ",".join(one.address for one in receivers), "--server-timeout=1s")
    uuid = site.host.uuids[0]
    everyone = [site.receiver, *receivers]
    (first,) = wait_for(lambda: [one for one in everyone if one.series(uuid)])
    first.is_silent = True
    others = [one for one in everyone if one is not first]
    (second,) = wait_for(lambda: [one for one in others if len(one.series(uuid)) > 2])
    seconds = sorted({*first.series(uuid), *second.series(uuid)})
    assert seconds == list(range(seconds[0], seconds[-1] + 1))
    assert second.labels(uuid)


def test_a_fleet_is_spread_whatever_the_order_of_the_list(tmp_path, receivers):
    async def greet():
        for number in range(100):
            host = f"node{number // 2:03}"
            one = link_to(receivers[:: 1 - 2 * (number % 2)], host, sender_of(tmp_path, host)[1])
            running = asyncio.create_task(one.keep_connected())
            while sum(len(one.hellos) for one in receivers) <= number:
                await asyncio.sleep(0.001)
            running.cancel()
            one.abort("")

    for one in receivers:
        one.listen()
    asyncio.run(greet())
    for one in receivers:
        counts = Counter(hello["host"] for hello in one.hellos)
        assert set(counts.values()) == {2} and 20 <= len(counts) <= 30


def test_it_leaves_a_server_that_stores_nothing_and_returns_once_that_is_over(
    tmp_path, receivers, monkeypatch
):
    monkeypatch.setattr(link, "TRY_OWN_SERVER_EVERY_S", 0.5)
    queue, sender = sender_of(tmp_path, "n1")
    body = Batch("n1", Source.AGENT, [Status(1, {})]).encode()

    async def send_until(condition):
        async with asyncio.timeout(20):
            while not condition():
                queue.put(EncodedBatch(Priority.NOTES, 1, body), time.monotonic())
                connection.pump()
                await asyncio.sleep(0.02)

    async def run():
        nonlocal connection
        connection = link_to(receivers, "n1", sender)
        running = asyncio.create_task(connection.keep_connected())
        await send_until(lambda: any(one.batches for one in receivers))
        own, other = sorted(receivers, key=lambda one: -one.batches)
        own.puts_off = True
        await send_until(lambda: other.batches)
        own.puts_off, before = False, own.batches
        await send_until(lambda: own.batches > before)
        running.cancel()
        connection.abort("")

    connection = None
    for one in receivers:
        one.listen()
    asyncio.run(run())


def test_the_wait_grows_only_after_a_round_of_all_servers(tmp_path):
    sender = sender_of(tmp_path, "n1")[1]
    waits = [sender.disconnected(3) for _ in range(30)]
    assert max(waits[0::3] + waits[1::3]) <= 1 < min(waits[14::3])

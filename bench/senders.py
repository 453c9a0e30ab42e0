"""Load generators that speak the wire protocol, with a connection for each host."""

import multiprocessing
import resource
import select
import socket
import time
from collections import deque
from contextlib import closing

from bench.workload import SEND_EVERY_S
from fastcol import limits
from fastcol.wire.frames import Body, Frame, FrameReader, FrameType

_HELLO = Frame(FrameType.HELLO, 0, Body.of({"software": "fastcol bench"})).encode()


class Fleet:
    """Connections are blocking: a server that has stopped reading holds the sender up."""

    def __init__(self, address, connections):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.sent_bytes = self.unanswered = 0
        self.waits = []  # each batch's seconds from being due to being acknowledged
        self._poll = select.epoll()
        self._links, self._by_descriptor = [], {}
        for _ in range(connections):
            link = socket.create_connection(address), FrameReader(), deque()
            link[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            link[0].sendall(_HELLO)
            self._poll.register(link[0], select.EPOLLIN)
            self._links.append(link)
            self._by_descriptor[link[0].fileno()] = link

    def send(self, host, body, due=None):
        connection, _, since = self._links[host % len(self._links)]
        while len(since) >= limits.UNANSWERED_BATCHES:
            self.receive(1)
        frame = Frame(FrameType.BATCH, self.sent_bytes % 2**32, body).encode()
        since.append(due or time.time())
        connection.sendall(frame)
        self.sent_bytes += len(frame)
        self.unanswered += 1

    def receive(self, timeout_s):
        for descriptor, _ in self._poll.poll(timeout_s):
            connection, reader, since = self._by_descriptor[descriptor]
            if not (data := connection.recv(65_536)):
                raise ConnectionError("the server has closed a connection")
            reader.feed(data)
            for frame in reader:
                if frame.type == FrameType.STORED and not frame.body.data:
                    self.waits.append(time.time() - since.popleft())
                    self.unanswered -= 1
                elif frame.type != FrameType.WELCOME:
                    raise RuntimeError(f"the server answered {frame.body.decode()}")

    def flood(self, batches):
        """Send each (host, body) as fast as the server takes them, and wait for all answers."""
        for host, body in batches:
            self.send(host, body)
        while self.unanswered:
            self.receive(1)

    def close(self):
        for connection, _, _ in self._links:
            connection.close()
        self._poll.close()


def flood(address, hosts, batches):
    """Gives the bytes sent."""
    with closing(Fleet(address, hosts)) as fleet:
        fleet.flood(batches)
        return fleet.sent_bytes


class Live:
    """Agents at their real cadence, staggered, in a process of their own."""

    def __init__(self, address, agents, hosts, connections=None):
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        arguments = address, agents, hosts, connections or hosts, theirs
        self._process = context.Process(target=_send_live, args=arguments, daemon=True)
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def take_waits(self):
        """Seconds until each acknowledgement since the last call."""
        self._pipe.send(None)
        return self._pipe.recv()

    def close(self):
        self._process.terminate()
        self._process.join()


def _send_live(address, agents, hosts, connections, pipe):
    fleet = Fleet(address, connections)
    pipe.send(None)
    turn = int(time.time() / SEND_EVERY_S * hosts) + 1
    while True:
        while (due := turn * SEND_EVERY_S / hosts) <= time.time():
            start = (turn // hosts - 1) * SEND_EVERY_S
            for body in agents.batches(turn % hosts, start):
                fleet.send(turn % hosts, body, due)
            turn += 1
            if turn % 64 == 0:
                break
        fleet.receive(min(0.1, max(0, due - time.time())))
        if pipe.poll():
            pipe.recv()
            pipe.send(fleet.waits)
            fleet.waits = []

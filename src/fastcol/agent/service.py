"""Puts the agent together and runs it on the real clock."""

import asyncio
import gc
import logging
import os
import random
import signal
import threading
import time
import zlib
from collections import deque
from collections.abc import Coroutine, Mapping
from typing import NamedTuple, NoReturn

from fastcol import systemd, threads
from fastcol.agent import clock, hostname, process, saved, signals
from fastcol.agent.collector import Collector, OpenWindows
from fastcol.agent.driver import Driver
from fastcol.agent.encoded_batch import Losses
from fastcol.agent.job_tracker import STATE_FILE, JobTracker, saved_at
from fastcol.agent.job_watcher import JobWatcher
from fastcol.agent.link import Link, Route
from fastcol.agent.publisher import Publisher
from fastcol.agent.send_queue import SendQueue
from fastcol.agent.spool import Spool
from fastcol.agent.state import StateFolder
from fastcol.cli.values import Address
from fastcol.sources._host import HostSampler
from fastcol.sources.boot import Boot, boot_id, uptime
from fastcol.sources.jobs.discovery import JobDiscovery, Options
from fastcol.wire.records import Scalar

log = logging.getLogger(__name__)

SHUTDOWN_WAIT_S = 1.0  # how long a shutdown waits for the last answers
WATCH_S = 0.25
WATCHES = 24
SPILL_AFTER_MIN_S = 1.0  # a healthy server may take a good part of this
NAME_POLL_S = 1.0
WINDOWS_FILE = "windows"
WINDOWS_FORMAT = b"FCW1"


class Settings(NamedTuple):
    route: Route
    host: str | None  # None until the system has a name
    state: str | None
    resolution: str
    labels: Mapping[str, str]
    library: str
    send_interval_s: float
    timeout_s: float
    spool_bytes: int
    jobs: Options
    signals: signals.Options
    metrics_listen: Address | None = None
    metrics_jobs: bool = False
    dcgm: str | None = None


def seconds_to_send(host: str, interval_s: float, now: float) -> float:
    """Hosts send at fixed, different phases, so that a fleet's load is even."""
    phase_s = zlib.crc32(host.encode()) / 2**32 * interval_s
    wait_s = (phase_s - now) % interval_s
    return wait_s if wait_s > interval_s / 10 else wait_s + interval_s


def open_clock(folder: StateFolder) -> clock.Clock:
    path, jobs = folder.path(clock.STATE_FILE), folder.path(STATE_FILE)
    if os.path.exists(path) and saved.read(path, clock.FORMAT) is None:
        saved.remove(jobs)  # its times mean nothing without the clock's
    return clock.Clock(time.time, uptime, path, boot_id(), saved_at(jobs))


def _start_task(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    """If it fails, the loop's exception handler hears of that at once."""
    task = asyncio.create_task(work)
    task.add_done_callback(lambda _: task.cancelled() or task.result())
    return task


class Service:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._folder = folder = StateFolder(settings.state)
        self._wake_pipe = folder.claim()
        losses = Losses()
        self._queue = SendQueue(Spool(folder.path("spool"), settings.spool_bytes, losses), losses)
        self._clock, host = open_clock(folder), settings.host or hostname.UNNAMED
        collector = Collector(host, settings.labels, settings.resolution == "1s", time.time)
        self._collector, collector.host_name = collector, settings.host or ""
        windows = saved.read(folder.path(WINDOWS_FILE), WINDOWS_FORMAT)
        collector.resume([OpenWindows(*each) for each in windows or ()])
        self._has_saved_windows = True
        self._spill_after_s = max(settings.send_interval_s / 2, SPILL_AFTER_MIN_S)
        self._publisher = Publisher(
            collector,
            self._queue,
            self._clock,
            random.Random(),
            settings.timeout_s,
            self._spill_after_s,
        )
        self._link: Link | None = None
        self._spill_timers: deque[asyncio.TimerHandle] = deque()
        tracker = JobTracker(settings.labels.get("cluster"))
        self._job_watcher = JobWatcher(
            JobDiscovery(host, settings.jobs),
            tracker,
            folder.path(STATE_FILE),
            collector.add,
            self._clock,
        )
        tracker.rename(host)
        self._exporter = None
        if settings.metrics_listen:
            from fastcol.agent.exporter import Exporter

            jobs = tracker if settings.metrics_jobs else None
            self._exporter = Exporter(settings.metrics_listen, collector, jobs)
        self._dcgm = None
        if settings.dcgm:
            from fastcol.sources.exporters.local import LocalExporter

            self._dcgm = LocalExporter(settings.dcgm, collector.labels, collector.add)
        self._signals = signals.Signals(collector, settings.signals, folder)
        self._driver = Driver(settings.library, folder, self._signals, self._job_watcher)
        self._boots: dict[int, Boot] = {}
        self._host_sampler = HostSampler()
        collector.track(collector.host, {}, [self._host_sampler.channel])
        # The variable stays, for when the agent executes itself again.
        self._systemd = systemd.Notifier(os.environ.get(systemd.VARIABLE))
        self._ending = asyncio.Event()
        self._exit_status: int | None = None  # stays None for a restart
        log.info("agent for %s, with its state in %s", settings.host or "this host", folder.folder)

    async def run(self) -> NoReturn:
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._end, 0)
        # Better to end, and be restarted, than to run on with a part missing.
        threading.excepthook = self._thread_failed
        self._loop.set_exception_handler(self._loop_failed)
        self._loop.add_reader(self._wake_pipe, self._woken)
        threads.start(self._driver.run)
        threads.start(self._sample_host)
        threads.start(self._job_watcher.run)
        if self._dcgm:
            threads.start(self._dcgm.run)
        self._signals.start(self._job_watcher.devices, self._settings.resolution == "1s")
        if self._exporter:
            self._serving = _start_task(self._exporter.run())
        connecting = _start_task(self._connect())
        self._schedule()
        gc.freeze()
        self._systemd.ready()
        await self._ending.wait()
        await self._shut_down(connecting)
        if self._exit_status is None:
            is_stuck = self._driver.needs_restart
            why = "to be rid of the driver's library" if is_stuck else "in the named state folder"
            log.info("starting anew %s", why)
            process.restart()
        process.exit_now(self._exit_status)

    async def _connect(self) -> None:
        host = self._settings.host or await self._await_name()
        self._collector.host_name = self._publisher.sender.host = host
        self._link = Link(self._settings.route, host, self._publisher.sender, self._answered)
        await self._link.keep_connected()

    async def _await_name(self) -> str:
        log.warning(
            "this host has no name yet, so data waits until it has: or give one with --host"
        )
        while (name := hostname.system_name()) is None:
            await asyncio.sleep(NAME_POLL_S)
        log.info("this host is now called %s", name)
        return name

    async def _shut_down(self, connecting: asyncio.Task[None]) -> None:
        sender = self._publisher.sender
        self._job_watcher.finish()
        self._publish(final=True)
        deadline = time.monotonic() + SHUTDOWN_WAIT_S
        while sender.is_welcome and not sender.is_idle and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        connecting.cancel()
        if self._link:
            self._link.abort("the agent is stopping")
        self._publisher.spool_all(time.monotonic())
        self._save_windows()
        self._clock.save()

    def _save_windows(self) -> None:
        self._has_saved_windows = True
        saved.write(self._folder.path(WINDOWS_FILE), WINDOWS_FORMAT, self._collector.open_windows())

    def _answered(self) -> None:
        """Every batch is answered, so a healthy agent need not wake up to spool."""
        if self._settings.host and not (self._has_saved_windows or self._queue.is_paused):
            while self._spill_timers:
                self._spill_timers.pop().cancel()

    def _spill(self) -> None:
        self._spill_timers.popleft()
        if self._ending.is_set():
            return
        is_outage = self._publisher.spill(time.monotonic())
        # Without samples, the open windows are all that there is of the last half minute.
        if is_outage and not self._collector.with_samples and self._settings.spool_bytes:
            self._save_windows()
        elif self._has_saved_windows:
            self._has_saved_windows = False
            saved.remove(self._folder.path(WINDOWS_FILE))
        if not (self._settings.host or is_outage or self._queue.spool.bytes):
            self._follow_name()

    def _follow_name(self) -> None:
        """A user's default state folder has the host's name in it, and `detach` looks there."""
        if (
            StateFolder(self._settings.state).folder != self._folder.folder
            and process.can_restart()
        ):
            self._ending.set()

    def _sample_host(self) -> None:
        while True:
            self._host_sampler.run(86_400)

    def _schedule(self) -> None:
        host, interval_s = self._collector.host_name, self._settings.send_interval_s
        wait_s = seconds_to_send(host, interval_s, self._clock.now())
        self._loop.call_later(wait_s, self._tick)

    def _tick(self) -> None:
        if not self._ending.is_set():
            self._schedule()
            self._publish()
            self._spill_timers.append(self._loop.call_later(self._spill_after_s, self._spill))
            self._systemd.alive()
            self._watch_driver(0)

    def _publish(self, final: bool = False) -> None:
        status = self._driver.check() | self._boot_fields()
        status["resolution"] = self._settings.resolution
        if self._dcgm and self._dcgm.problem:
            status["dcgm_error"] = self._dcgm.problem
        if final:
            status["state"] = "stopped"
        self._signals.flush(final)
        self._publisher.publish(time.monotonic(), status, final)
        if self._link:
            self._link.pump()

    def _boot_fields(self) -> dict[str, Scalar]:
        """Only by a clock that a server agrees with, since the server keeps the earliest time."""
        era = self._clock.era
        if era.correction is None:
            return {}
        if era.id not in self._boots:
            self._boots = {era.id: Boot(self._settings.signals.root)}
        return self._boots[era.id].fields()

    def _woken(self) -> None:
        os.read(self._wake_pipe, 4096)
        self._driver.wake()
        self._watch_driver(WATCHES)

    def _watch_driver(self, times_left: int) -> None:
        if self._driver.needs_restart and process.can_restart():
            self._ending.set()
        elif times_left:
            self._loop.call_later(WATCH_S, self._watch_driver, times_left - 1)

    def _end(self, status: int) -> None:
        self._exit_status = status
        self._systemd.stopping()
        self._ending.set()

    def _thread_failed(self, failure: threading.ExceptHookArgs) -> None:
        log.critical("a thread of the agent failed", exc_info=failure.exc_value)
        self._loop.call_soon_threadsafe(self._end, 1)

    def _loop_failed(self, loop: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        loop.default_exception_handler(context)
        self._end(1)


def serve(settings: Settings) -> None:
    """Returns only by raising: a clean stop ends the process."""

    async def main() -> None:
        await Service(settings).run()

    asyncio.run(main())

"""The host's other sources: logs, NICs and NCCL. Each is loaded only where it is of use."""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from fastcol import threads
from fastcol.agent.collector import XIDS_BETWEEN_SENDS, Collector
from fastcol.agent.state import StateFolder
from fastcol.backoff import Backoff
from fastcol.metrics import WINDOW_S
from fastcol.sources import files
from fastcol.sources._sampler import Channel
from fastcol.sources.boot import boot_id
from fastcol.sources.jobs.devices import Device
from fastcol.sources.logs import faults
from fastcol.sources.logs.watch import FABRIC_MANAGER_LOG, KERNEL_LOG, LogWatch
from fastcol.sources.sink import Subject
from fastcol.wire.records import Scalar

CURSOR_FILE = "kernel-log"
RDMA_CLASS = "/sys/class/infiniband"
REVIEW_S = 10
NO_NICS_REVIEW_S = 30
NAMING_WAIT_S = 10  # at the start, for NVML to name the GPU of an XID
GPUS_MAX = 256


class Options(NamedTuple):
    """A path that is None has its default, under `root`."""

    root: str = ""
    kernel_log: str | None = None
    fabric_manager_log: str | None = None
    nccl: bool = False
    skipped: Collection[str] = ()

    @property
    def logs(self) -> tuple[str, str]:
        return (
            self.kernel_log or self.root + KERNEL_LOG,
            self.fabric_manager_log or self.root + FABRIC_MANAGER_LOG,
        )


class Signals:
    """The driver's sink. It learns the GPUs' addresses, and holds XIDs until the next send."""

    def __init__(self, collector: Collector, options: Options, folder: StateFolder) -> None:
        self._collector, self._options = collector, options
        self._cursor = folder.path(CURSOR_FILE)
        self.host, self.untrack, self.add = collector.host, collector.untrack, collector.add
        self._gpus: dict[str, Subject] = {}  # by address; a GPU that is lost stays
        self._logged_gpus: dict[str, Subject] = {}
        self._changed = threading.Event()
        self._lock = threading.Lock()
        self._waiting: dict[str, list[faults.Report]] = {}  # by origin
        self._merger = faults.Merger()
        self._naming_until = time.monotonic() + NAMING_WAIT_S

    def start(self, devices: Callable[[], Sequence[Device]], with_samples: bool) -> None:
        options = self._options
        if "logs" not in options.skipped:
            kernel, manager = options.logs
            boot = boot_id(options.root)
            threads.start(LogWatch(kernel, self.report, self.name_gpu, self._cursor, boot).run)
            threads.start(LogWatch(manager, self.report, self.name_gpu).run)
        if "nics" not in options.skipped:
            threads.start(self._watch_nics)
        if options.nccl:
            from fastcol.sources.nccl.inspector import INTERVAL_S
            from fastcol.sources.nccl.watch import NcclWatch

            interval = INTERVAL_S if with_samples else WINDOW_S
            nccl = NcclWatch(options.root, self._collector, devices, self.gpus, interval)
            threads.start(nccl.run)

    def gpus(self) -> Mapping[str, Subject]:
        return self._gpus

    def track(
        self, subject: Subject, labels: Mapping[str, str], channels: Sequence[Channel]
    ) -> None:
        self._collector.track(subject, labels, channels)
        if subject.kind == "gpu" and labels.get("bus_id", "").count(":") == 2:
            with self._lock:
                self._gpus = self._gpus | {faults.pci_address(labels["bus_id"]): subject}
            self._changed.set()

    def event(self, subject: Subject, name: str, **fields: Scalar) -> None:
        if name != "xid":
            self._collector.event(subject, name, **fields)
            return
        fault = faults.Fault(faults.NVML, name, int(fields.pop("xid") or 0), "", fields)
        self._hold(faults.Report(int(time.time()), subject, fault))

    def report(self, when: int, fault: faults.Fault) -> None:
        self._hold(faults.Report(when, self.host, fault))

    def name_gpu(self, address: str, uuid: str) -> None:
        if address in self._logged_gpus or len(self._logged_gpus) < GPUS_MAX:
            self._logged_gpus[address] = Subject("gpu", uuid)

    def flush(self, final: bool = False) -> None:
        """Hand the faults to the collector."""
        may_wait = not final and time.monotonic() < self._naming_until
        with self._lock:
            reports = [self._placed(one) for held in self._waiting.values() for one in held]
            self._waiting = {}
        ready = []
        for report in reports:
            fault = report.fault
            if may_wait and fault.name == "xid" and fault.address and report.subject == self.host:
                self._hold(report)
            else:
                ready.append(report)
        if ready:
            self._collector.add(self._merger.events(ready))

    def _hold(self, report: faults.Report) -> None:
        with self._lock:
            held = self._waiting.setdefault(report.fault.origin, [])
            if len(held) < XIDS_BETWEEN_SENDS or faults.is_new_kind(
                report, held, 2 * XIDS_BETWEEN_SENDS
            ):
                held.append(report)
            else:
                self._collector.dropped_events += 1

    def _placed(self, report: faults.Report) -> faults.Report:
        address = report.fault.address if report.fault.name == "xid" else ""
        gpu = self._gpus.get(address) or self._logged_gpus.get(address)
        return report._replace(subject=gpu) if gpu else report

    def _watch_nics(self) -> None:
        root = self._options.root
        while not files.names(root + RDMA_CLASS):
            time.sleep(NO_NICS_REVIEW_S)
        from fastcol.sources.nics.watch import Nics

        nics = Nics(root, self._collector, self._options.skipped)
        pauses = Backoff(0.5, REVIEW_S)  # soon at first, when the ports have said what they are
        while True:
            self._changed.clear()
            nics.review(self._gpus)
            self._changed.wait(next(pauses))

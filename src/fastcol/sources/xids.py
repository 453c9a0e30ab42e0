"""XID events. They have their own thread, since a GPU that hangs is the one with news."""

import threading
import time

import pynvml

from fastcol.metrics import WINDOW_S
from fastcol.sources import nvml
from fastcol.sources.gpu import Gpu
from fastcol.sources.nvml import NO_FUNCTION, NOT_SUPPORTED, NvmlError, address_of, code_of
from fastcol.sources.sink import Sink, Subject

WAIT_MS = 2500  # the longest that a detach waits for this thread
REST_S = 0.5
RETRY_S = WINDOW_S
FINAL_CODES = (0, NOT_SUPPORTED, NO_FUNCTION)  # any other may pass, as on a node that is starting
NO_INSTANCE = 0xFFFFFFFF


class XidWatcher:
    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._subjects: dict[int, Subject] = {}
        self._stopping = threading.Event()
        self._events = None
        self.problem = 0  # the NVML error that keeps every GPU's events away
        self._create_set()

    def _create_set(self) -> None:
        try:
            self._events, self.problem = pynvml.nvmlEventSetCreate(), 0
        except NvmlError as error:
            self.problem = code_of(error)

    def register(self, gpu: Gpu) -> int:
        """Watch a GPU, from its own thread. Returns an NVML error, or 0."""
        if self.problem:
            return self.problem
        self._subjects[address_of(gpu.handle)] = gpu.subject
        try:
            pynvml.nvmlDeviceRegisterEvents(
                gpu.handle, pynvml.nvmlEventTypeXidCriticalError, self._events
            )
        except NvmlError as error:
            return code_of(error)
        return 0

    def run(self) -> None:
        while self.problem not in FINAL_CODES and not self._stopping.wait(RETRY_S):
            self._create_set()
        while not self.problem and not self._stopping.is_set():
            began = time.monotonic()
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, WAIT_MS)
            except NvmlError:
                # A lost GPU or an empty set can end each wait at once.
                if time.monotonic() - began < REST_S:
                    self._stopping.wait(REST_S)
                continue
            address = address_of(event.device) if event.device else 0
            fields = {"xid": event.eventData}
            if event.gpuInstanceId != NO_INSTANCE:
                fields["instance"] = event.gpuInstanceId
            self._sink.event(self._subjects.get(address, self._sink.host), "xid", **fields)

    def stop(self) -> None:
        self._stopping.set()

    def resume(self) -> None:
        self._stopping.clear()

    def close(self) -> None:
        if not self.problem:
            nvml.optional(pynvml.nvmlEventSetFree, self._events)

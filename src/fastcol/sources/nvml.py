"""Loads and unloads NVML, and explains its errors."""

import _ctypes
import contextlib
import ctypes
import functools
import os
import re
from collections.abc import Callable
from typing import Any

import pynvml

from fastcol.errors import Unavailable
from fastcol.sources import files

DEFAULT_LIBRARY = "libnvidia-ml.so.1"
INVALID_ARGUMENT = 2
NOT_SUPPORTED = 3
NO_PERMISSION = 4
NO_DRIVER = 9
TIMEOUT = 10
NO_FUNCTION = 13
GPU_IS_LOST = 15
RESET_REQUIRED = 16
BLOCKED = 17
VERSIONS_DIFFER = 18
DENIALS = (NO_PERMISSION, BLOCKED)
NvmlError: type[Exception] = pynvml.NVMLError

_DENIED = (
    "permission was denied: give this user, or its container or device control group, access to "
    "/dev/nvidiactl and /dev/nvidia*"
)
_EXPLANATIONS = {
    INVALID_ARGUMENT: "this driver does not know the request",
    NOT_SUPPORTED: "this GPU or driver does not offer it",
    **dict.fromkeys(DENIALS, _DENIED),
    NO_DRIVER: "the NVIDIA kernel driver is not loaded: run 'modprobe nvidia', or install the "
    "driver",
    TIMEOUT: "the driver did not answer in time: another GPU may hang",
    NO_FUNCTION: "this driver is too old to offer it: upgrade the driver",
    GPU_IS_LOST: "the GPU has fallen off the bus: look for XID 79 in the kernel log, and reboot",
    RESET_REQUIRED: "the GPU needs a reset: run 'fastcol detach', 'nvidia-smi --gpu-reset', "
    "'fastcol attach'",
    VERSIONS_DIFFER: "the library and the kernel driver are of different versions: finish the "
    "driver's upgrade, then reload its modules or reboot",
}
_DRIVER_FILE = re.compile(r"/dev/nvidia|/libnvidia-ml\.so|/libcuda\.so")


def explain(code: int) -> str:
    return f"{_EXPLANATIONS.get(code, 'the driver reports a fault')} (NVML error {code})"


def code_of(error: Any) -> int:
    return int(error.value)


def address_of(device: Any) -> int:
    # Not ctypes.cast, whose reference cycles would wait for the garbage collector.
    return ctypes.addressof(device.contents)


def optional(getter: Callable[..., Any], *arguments: object) -> Any:
    """The getter's answer, or None where the GPU has none to give. A lost GPU still raises."""
    try:
        return getter(*arguments)
    except NvmlError as error:
        if code_of(error) == GPU_IS_LOST:
            raise
    except UnicodeDecodeError:
        pass
    return None


@functools.cache
def _silence_c_output() -> None:
    """NVIDIA's stub library prints a page at each start. Python's own output is not affected."""
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    if nowhere := libc.fopen(os.devnull.encode(), b"we"):
        ctypes.c_void_p.in_dll(libc, "stdout").value = nowhere


class Library:
    """The started library. There is one at a time, since pynvml keeps it in globals."""

    def __init__(self, path: str = DEFAULT_LIBRARY) -> None:
        try:
            loaded = ctypes.CDLL(path)
        except OSError as error:
            raise Unavailable(
                f"cannot load NVML ({error}): install the NVIDIA driver, pass the GPUs into this "
                "container, or name the library with --nvml"
            ) from None
        self.handle: int = loaded._handle
        _silence_c_output()
        # Left alone, pynvml would open the library itself and never close it.
        pynvml.nvmlLib = loaded
        try:
            pynvml.nvmlInit()
        except NvmlError as error:
            self._unload()
            raise Unavailable(f"cannot start NVML: {explain(code_of(error))}") from None
        try:
            self.driver: str = pynvml.nvmlSystemGetDriverVersion()
            self.gpu_count: int = pynvml.nvmlDeviceGetCount()
        except NvmlError as error:
            self.close()
            raise Unavailable(f"cannot list GPUs: {explain(code_of(error))}") from None
        if not self.gpu_count:
            self.close()
            raise Unavailable("the driver is loaded but sees no GPU: check 'lspci' and 'dmesg'")

    def close(self) -> None:
        """No thread may be in the library, or enter it afterwards."""
        with contextlib.suppress(NvmlError):
            pynvml.nvmlShutdown()
        self._unload()

    def _unload(self) -> None:
        pynvml.nvmlLib = None
        pynvml._nvmlGetFunctionPointer_cache.clear()
        _ctypes.dlclose(self.handle)


def open_devices(pid: int | str = "self") -> set[str]:
    """The GPU device files that a process holds, as far as /proc shows them."""
    paths = set()
    for entry in files.names(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            paths.add(os.readlink(f"/proc/{pid}/fd/{entry}"))
    return {path for path in paths if "/dev/nvidia" in path}


def leftovers(library: str) -> set[str]:
    """The driver's files that this process still has open or mapped."""
    real_path = os.path.realpath(library)
    with open("/proc/self/maps", errors="replace") as maps:
        mapped = {line[line.find("/") :].rstrip() for line in maps if "/" in line}
    return open_devices() | {
        path for path in mapped if _DRIVER_FILE.search(path) or path.startswith(real_path)
    }

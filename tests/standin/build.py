"""Compiles the stand-in library on demand."""

import hashlib
import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / "build" / "standin"
DRIVER = "580.82.07"
QUIRKS = {
    "old": "-DOLD",  # no GPM, nor the newer forms of the memory, temperature and clock calls
    "v3_only": "-DV3_ONLY",  # the older process list is unsupported, as in NVIDIA's mock library
    "sticky": "-Wl,-z,nodelete",  # dlclose leaves it loaded
    "leaky": "-DLEAKY",  # nvmlShutdown leaves the device files open
}


def build(driver=DRIVER, quirks=()):
    """The library's path. Processes may race to build it: each renames a whole file into place."""
    flags = ["-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-pthread", "-Wl,-Bsymbolic"]
    flags += [f'-DDRIVER="{driver}"', *(QUIRKS[quirk] for quirk in quirks)]
    sources = b"".join((HERE / name).read_bytes() for name in ("nvml.c", "abi.h", "control.h"))
    library = CACHE / f"{hashlib.sha256(sources + repr(flags).encode()).hexdigest()[:16]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        compiler = os.environ.get("CC", "cc").split()
        subprocess.run([*compiler, *flags, HERE / "nvml.c", "-o", partial, "-ldl"], check=True)
        partial.replace(library)
    return library

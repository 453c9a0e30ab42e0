"""A compiler that gets the codec wrong would write chunks that no other build can read.

GCC 12 does so at -O3, which is why setup.py asks for -O2. Such a codec may divide by zero, so it
is tried in a process of its own.
"""

import os
import resource
import subprocess
import sys
from functools import cache

from fastcol.errors import FastcolError
from fastcol_server.core.storage.codec._codec import decode_column, encode_column

_VALUES = [i * i % 23 // (1 + i % 3) for i in range(64)]
_STORED = bytes.fromhex(
    "cb020001004207708673f38d5f7399fae5e25f9f052afe9c18973e660c739c12227bea41328d89362d09ca"
)


@cache
def require_sound_codec() -> None:
    environ = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", __file__]
    if status := subprocess.run(command, env=environ, stdin=subprocess.DEVNULL).returncode:
        raise FastcolError(
            f"this build of fastcol fails the self-check of its codec (status {status}), and would "
            "damage the store: build it again with another compiler, or without CFLAGS"
        )


def _is_sound() -> bool:
    return list(decode_column(_STORED, len(_VALUES))) == _VALUES and (
        list(decode_column(encode_column(_VALUES, "small"), len(_VALUES))) == _VALUES
    )


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.exit(not _is_sound())

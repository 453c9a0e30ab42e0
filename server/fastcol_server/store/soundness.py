"""A compiler that gets the codec wrong would write chunks that no other build can read.

GCC 12 does so at -O3, which is why setup.py asks for -O2.
"""

from fastcol.errors import FastcolError
from fastcol_server.store._codec import decode_column, encode_column

_VALUES = [i * i % 23 // (1 + i % 3) for i in range(64)]
_STORED = bytes.fromhex(
    "cb020001004207708673f38d5f7399fae5e25f9f052afe9c18973e660c739c12227bea41328d89362d09ca"
)


def require_sound_codec() -> None:
    for stored in (_STORED, encode_column(_VALUES, "small")):
        if list(decode_column(stored, len(_VALUES))) != _VALUES:
            raise FastcolError(
                "this build of fastcol codes a known column wrongly, and would damage the store: "
                "build it again with another compiler, or without CFLAGS"
            )

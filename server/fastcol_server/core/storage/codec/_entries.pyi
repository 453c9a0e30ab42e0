from collections.abc import Sequence

from fastcol_server.core.storage.interface import Series

def pack_series(series: Sequence[Series]) -> bytes: ...

from collections.abc import Sequence

from fastcol_server.store.interface import Series

def pack_series(series: Sequence[Series]) -> bytes: ...

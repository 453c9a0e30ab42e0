"""The formats that `fastcol import` tries, in order, before job records and GPU logs."""

from fastcol_server.inputs.host.readers import HOST_READERS
from fastcol_server.inputs.reader import Reader

READERS: tuple[Reader, ...] = (*HOST_READERS,)

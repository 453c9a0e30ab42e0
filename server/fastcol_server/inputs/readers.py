"""The formats that `fastcol import` tries, in order, before job records and GPU logs."""

from fastcol_server.inputs import inventory
from fastcol_server.inputs.host.readers import HOST_READERS
from fastcol_server.inputs.reader import Reader
from fastcol_server.inputs.switches.readers import SWITCH_READERS

READERS: tuple[Reader, ...] = (*SWITCH_READERS, *HOST_READERS, inventory.READER)

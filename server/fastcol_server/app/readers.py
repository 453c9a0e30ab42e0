"""The formats that `fastcol import` tries, in order, before job records and GPU logs."""

from fastcol_server.core.importer.reader import Reader
from fastcol_server.features.fabric.readers.formats import HOST_READERS
from fastcol_server.features.fabric.switches.readers import SWITCH_READERS
from fastcol_server.features.jobs.readers import inventory

READERS: tuple[Reader, ...] = (*SWITCH_READERS, *HOST_READERS, inventory.READER)

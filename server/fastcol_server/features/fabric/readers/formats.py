"""This folder's formats, in the order in which they are tried."""

from fastcol_server.core.importer import kernel
from fastcol_server.core.importer.reader import Reader
from fastcol_server.features.fabric.readers import nccl, neighbours, rates

HOST_READERS: tuple[Reader, ...] = (rates.READER, neighbours.READER, nccl.READER, kernel.READER)

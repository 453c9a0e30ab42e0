"""This folder's formats, in the order in which they are tried."""

from fastcol_server.inputs.host import kernel, nccl, neighbours, rates
from fastcol_server.inputs.reader import Reader

HOST_READERS: tuple[Reader, ...] = (rates.READER, neighbours.READER, nccl.READER, kernel.READER)

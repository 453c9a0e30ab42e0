"""This folder's formats, in the order in which they are tried."""

from fastcol_server.features.fabric.readers import nccl, neighbours, rates

READERS = (rates.READER, neighbours.READER, nccl.READER)

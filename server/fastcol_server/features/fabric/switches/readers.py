"""This folder's formats, in the order in which they are tried."""

from fastcol_server.core.importer.reader import Reader
from fastcol_server.features.fabric.switches import cabling, gnmic, ibnetdiscover, perfquery

SWITCH_READERS: tuple[Reader, ...] = tuple(
    module.READER for module in (gnmic, perfquery, ibnetdiscover, cabling)
)

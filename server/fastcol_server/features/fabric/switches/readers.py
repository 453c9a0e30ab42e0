"""This folder's formats, in the order in which they are tried."""

from fastcol_server.features.fabric.switches import cabling, gnmic, ibnetdiscover, perfquery

READERS = (gnmic.READER, perfquery.READER, ibnetdiscover.READER, cabling.READER)

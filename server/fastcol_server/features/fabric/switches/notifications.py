"""Reads a switch's message, unless it holds more items than is allowed."""

from typing import Any

from pygnmi.spec.v080 import gnmi_pb2 as pb

from fastcol import limits
from fastcol_server.core.ingest._counts import count_json
from fastcol_server.core.ingest.decoding import count_messages, require_within


def read_response(data: bytes) -> Any:
    if len(data) <= limits.ITEMS_IN_PUSH:  # an item takes a byte at least
        return pb.SubscribeResponse.FromString(data)
    items = count_messages(pb.SubscribeResponse.DESCRIPTOR, data).total()
    require_within(items, limits.ITEMS_IN_PUSH, "items in a message")
    response = pb.SubscribeResponse.FromString(data)
    for update in response.update.update:
        value = update.val  # a list of drops is JSON within a string
        if text := value.json_val or value.json_ietf_val or value.string_val.encode():
            items += count_json(text)[0]
    require_within(items, limits.ITEMS_IN_PUSH, "items in a message")
    return response

"""What Just Happened: a switch's own word on why it dropped packets."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from fastcol.wire.records import Event, Scalar

TEXT_CHARS = 100


class Drop(NamedTuple):
    port: str
    ingress: str
    reason: str
    reason_id: int | None
    traffic_class: int | None
    end: int | None  # by the switch's clock
    packets: int | None

    def event(self, switch: str, time: int) -> Event:
        fields: dict[str, Scalar] = {
            "reason": self.reason,
            "reason_id": self.reason_id,
            "class": None if self.traffic_class is None else str(self.traffic_class),
            "count": self.packets,
            "ingress": self.ingress if self.ingress not in ("", self.port) else None,
        }
        key = f"{self.reason_id or self.reason}/{self.traffic_class}/{self.ingress}"
        known = {name: value for name, value in fields.items() if value is not None}
        return Event("port", f"{switch}/{self.port}", time, "wjh_drop", key, known)


def drops(port: str, value: Any) -> Iterator[Drop]:
    """The leaf lists flows. They are added up, and their addresses are not kept."""
    try:
        entries = orjson.loads(value) if isinstance(value, str | bytes) else value
    except orjson.JSONDecodeError:
        return
    counted: Counter[Drop] = Counter()
    for entry in entries if type(entries) is list else ():
        if type(entry) is dict and (drop := _drop(port, entry)).reason and drop.port:
            counted[drop._replace(packets=None)] += drop.packets or 0
    yield from (drop._replace(packets=packets or None) for drop, packets in counted.items())


def _drop(port: str, entry: dict[str, Any]) -> Drop:
    fields = {name.replace("_", "").lower(): value for name, value in entry.items()}

    def text(name: str) -> str:
        value = fields.get(name)
        return value[:TEXT_CHARS] if type(value) is str and value.isprintable() else ""

    def number(name: str) -> int | None:
        value = str(fields.get(name))
        return int(value) if value.isascii() and value.isdigit() and len(value) < 16 else None

    ingress, is_buffer = text("ingressport") or port, text("droptype").lower() == "buffer"
    return Drop(
        # A buffer fills at the port that the packets were to leave by.
        (is_buffer and text("egressport")) or ingress,
        ingress,
        text("reason") or text("portdownreason"),
        number("reasonid"),
        number("trafficclass"),
        number("endtimestamp"),
        number("aggcount") or number("statechangecount"),
    )

"""Parameters and shapes that many routes have."""

from fastcol.metrics import ENTITY_KINDS
from fastcol_server.core.util.schema import Parameter, by_name, one_of

TEXT, WHOLE, NUMBER = str | None, int | None, float | None
KIND = one_of(ENTITY_KINDS)
LABELS = by_name(TEXT)
FIELDS = by_name(str | float | bool | None)

_TIME = "ISO 8601, epoch seconds, `now`, or a time before now such as `-90d`"
USUAL = {
    "from": Parameter(f"The start of the range: {_TIME}"),
    "to": Parameter("The end of the range, which is not included"),
    "tz": Parameter("The zone of times that name none, and of whole days. Default: UTC"),
    "where": Parameter("`NAME=VALUE`. Values of one name are alternatives", [str]),
    "by": Parameter("What to group by", [str]),
    "kind": Parameter("The kind of entity", KIND),
    "limit": Parameter("The most to list", int),
    "page": Parameter("From 1", int),
    "points": Parameter("About the most buckets to give", int),
    "sort": Parameter("What to sort by; with `-` in front, greatest first"),
    "search": Parameter("Text to look for"),
    "cluster": Parameter("Where several clusters have the job's id"),
    "attempt": Parameter("From 1. Default: the latest", int),
    "at": Parameter("A time, for the attempt that had last started by then"),
}

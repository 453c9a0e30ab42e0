from collections.abc import Callable, Hashable

from fastcol_server.ingest.series._tracks import Harvest, Track

def check(request: bytes) -> None:
    """Raises BadInput unless all of it can be walked."""

def gather(
    request: bytes,
    tracks: dict[Hashable, Track],
    new_track: Callable[[Hashable, bytes, bool], Track],
    harvest: Harvest,
) -> None:
    """`new_track` gets a key, a series with only its labels, and whether it is a histogram."""

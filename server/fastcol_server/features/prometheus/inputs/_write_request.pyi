from collections.abc import Callable, Hashable

from fastcol_server.features.prometheus.inputs._tracks import SampleBuffer, Track

def count(request: bytes) -> tuple[int, int, int]:
    """Its items, its series, and a series' most labels. BadInput if it cannot be walked."""

def gather(
    request: bytes,
    tracks: dict[Hashable, Track],
    new_track: Callable[[Hashable, bytes, bool], Track],
    buffer: SampleBuffer,
) -> None:
    """`new_track` gets a key, a series with only its labels, and whether it is a histogram."""

"""Writes this release's golden files: python -m tests.golden.make

Once a release is out, its folder is never written again, and every later one must read it.
"""

import tarfile
import tempfile
from array import array
from pathlib import Path

from fastcol import __version__
from fastcol.agent import spool
from fastcol.agent.parcel import Parcel, Rank
from fastcol.wire._packed import pack
from fastcol.wire.frames import Frame, FrameType
from fastcol.wire.records import Batch, Event, Outage, Rollups, Samples, Source, Status
from fastcol.wire.sending import Sender
from fastcol_server.app import archive
from fastcol_server.app.folder import Folder
from tests.analysis.site import Site, record, sighting
from tests.server.rig import T0, labels

GPU, ROWS = "GPU-deb3f1bc-0000-4000-8000-0123456789ab", 700
# Shapes that take each of the codecs. Values are as stored.
COLUMNS = {
    "mem_total": [81_559] * ROWS,
    "gpu_util": [100 * (row * row % 101) for row in range(ROWS)],
    "sm_active": [80 * (row * row % 101) + row % 3 for row in range(ROWS)],
    "sm_clock": [(1980, 1755, 345)[row * row % 7 % 3] for row in range(ROWS)],
    "energy": [10**9 + 650 * row + row % 5 for row in range(ROWS)],
}
CUSTOM = [row / 7 for row in range(ROWS)]


def batch(start):
    values = pack(array("q", [value for column in COLUMNS.values() for value in column]), ROWS)
    window = [[30], [40], [60], [1500], [None]]
    job = sighting(f"job-{start}", start - T0, start - T0 + ROWS, gpus=(), user="u")[0]
    records = [
        labels(GPU, T0, gpu="0", cluster="golden"),
        Samples("gpu", GPU, start, 1, ROWS, list(COLUMNS), values),
        Samples("gpu", GPU, start, 1, ROWS, ["custom"], [CUSTOM]),
        Rollups("gpu", GPU, start, 1, 30, 1, ["temp"], window),
        Event("gpu", GPU, start, "xid", "1", {"xid": 79}),
        job._replace(holds=[("gpu", GPU, start, start + ROWS, 1)]),
        Outage("n1", start + ROWS, start + 900, "down", "golden"),
        Status(start, {"state": "sampling"}),
    ]
    return Batch("n1", Source.AGENT, records)


def main():
    target = Path(__file__).parent / __version__
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as data, tempfile.TemporaryDirectory() as backup:
        site = Site(Path(data))
        site.pipeline.send(batch(T0))
        site.deliver(record(f"job-{T0}", submit=-60, start=0, end=ROWS, state="FAILED"))
        site.store.seal_all()
        site.ask("jobs")
        site.pipeline.send(batch(T0 + 3600))  # this one stays in the journal
        site.close()
        archive.back_up(Folder(data), Path(backup))
        with tarfile.open(target / "backup.tar.xz", "w:xz") as tar:
            tar.add(backup, ".")
    hello = Sender("n1", f"fastcol-agent {__version__}", 0, 1).hello
    frame = Frame(FrameType.BATCH, 1, batch(T0 + 7200).encode())
    (target / "agent.frames").write_bytes(hello + frame.encode())
    parcel = Parcel(Rank.SAMPLES, 1, batch(T0 + 10_800).encode())
    (target / "agent.spool").write_bytes(spool.encode(parcel))


if __name__ == "__main__":
    main()

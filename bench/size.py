"""Bytes per sample on real recordings, which every system gets as fastcol's importer read them."""

import json
import os
import timeit
from collections import defaultdict
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from bench import peers
from fastcol.metrics import BY_ID
from fastcol_server.core.storage.codec._samples import SampleTable
from fastcol_server.core.storage.embedded.chunks import ChunkReader
from fastcol_server.core.storage.embedded.partitions import Environments
from tests.processes import fastcol

# Each column gets whichever of these, followed by ZSTD, makes it smallest.
CODECS = ("", "Delta, ", "DoubleDelta, ", "T64, ", "GCD, ", "GCD, Delta, ", "GCD, T64, ")


def run(args, folder, report):
    report.section("Size of real recordings, at 1 s")
    files = sorted(Path(os.environ.get("FASTCOL_SAMPLES", folder), "traces").glob("*"))
    if not files:
        report.note("skipped: set FASTCOL_SAMPLES to a folder with GPU logs under traces/")
        return
    options = "--data", folder / "fastcol", "--format", "json"
    imported = json.loads(fastcol("import", *files, "--tz", "UTC", *options, check=False).stdout)
    tiers = json.loads(fastcol("verify", *options).stdout)["tiers"]
    tier, chunks = tiers["1s"], _stored_chunks(folder / "fastcol")
    series = _series_in(chunks)
    assert tier["samples"] == sum(len(times) for times, _ in series.values())
    taken = sum("error" not in file for file in imported["files"])
    report.note(f"{taken} of {len(files)} files import with no option: {tier['samples']:,} samples")

    sizes, levels = {"fastcol": tier["chunk_bytes"]}, {}
    for kind in peers.installed(report):
        with closing(kind(folder)) as peer:
            if kind is peers.ClickHouse:
                sizes["ClickHouse, ZSTD 3"] = _clickhouse_bytes(peer, series, 3)
                levels["ClickHouse, ZSTD 19"] = _clickhouse_bytes(peer, series, 19)
            else:
                sizes[peer.name] = _remote_write_bytes(peer, series)
    if find_spec("pcodec"):
        sizes["pcodec"], decode = _pcodec(series)
        times = {"fastcol": lambda: [SampleTable(*chunk[1:]) for chunk in chunks], "pcodec": decode}
        took = {name: min(timeit.repeat(one, number=1, repeat=50)) for name, one in times.items()}
        report.comparison(
            "Decoding a sample, ns", {n: s / tier["samples"] * 1e9 for n, s in took.items()}
        )
    else:
        report.note("pcodec is skipped: pip install pcodec")
    report.comparison(
        "Bytes a sample, with times and chunk headers",
        {name: size / tier["samples"] for name, size in (sizes | levels).items()},
        targets={"ClickHouse, ZSTD 3": (1 / 0.85, 1 / 0.75), "pcodec": (1,)},
    )
    in_all = sum(one["chunk_bytes"] for one in tiers.values())
    report.figure("  fastcol with its 30 s and hourly tiers", in_all / tier["samples"])


def _stored_chunks(folder):
    """The entity, start and bytes of each chunk of the 1 s tier."""
    with closing(Environments(folder, False)) as environments, ChunkReader(environments) as chunks:
        return [
            (entity, start, bytes(chunks.get(1, start, entity)))
            for partition in environments.partitions(1)
            for start, entity in list(chunks.listing(partition))
        ]


def _series_in(chunks):
    """Times and values, by entity and metric."""
    found = defaultdict(dict)
    for entity, *chunk in chunks:
        for metric, _, _, samples in SampleTable(*chunk).rows():
            found[entity, metric].update((time, value) for time, _, value in samples)
    return {key: np.array(sorted(samples.items())).T for key, samples in sorted(found.items())}


def _columns(series):
    """Each metric's series, and each entity's times."""
    columns, times = defaultdict(list), defaultdict(set)
    for (entity, metric), (some, values) in series.items():
        columns[metric].append(values)
        times[entity].update(some.tolist())
    return {**columns, "time": [np.array(sorted(some)) for some in times.values()]}


def _pcodec(series):
    """Its bytes, and a function that decodes them. A column is whole or by GPU, as is smaller."""
    from pcodec import ChunkConfig, standalone

    def compress(values):
        narrow = values.astype(np.int32 if abs(values).max() < 2**31 else np.int64)
        data = standalone.simple_compress(narrow, ChunkConfig(compression_level=12))
        assert np.array_equal(standalone.simple_decompress(data), values)
        return data

    packed = []
    for parts in _columns(series).values():
        ways = list(map(compress, parts)), [compress(np.concatenate(parts))]
        packed += min(ways, key=lambda way: sum(map(len, way)))
    return sum(map(len, packed)), lambda: list(map(standalone.simple_decompress, packed))


def _remote_write_bytes(peer, series):
    for (entity, metric), (times, values) in series.items():
        head = peers.series_head(BY_ID[metric].name, {"entity": str(entity)})
        peer.write(peers.remote_write(([head], times, values[None])))
    size = peer.chunk_bytes()
    for (entity, metric), (times, values) in series.items():
        query = f'{BY_ID[metric].name}{{entity="{entity}"}}[{times[-1] - times[0] + 2}s]'
        answer = json.loads(peer.http("/api/v1/query", query=query, time=times[-1] + 1))
        held = [float(value) for _, value in answer["data"]["result"][0]["values"]]
        assert held == values.tolist(), f"{peer.name} has other values for {query}"
    return size


def _clickhouse_bytes(peer, series, level):
    """As one wide table sorted by GPU and time, with nothing counted for missing values."""
    total = 0
    for name, parts in _columns(series).items():
        values = np.concatenate(parts)
        values, table = peers.narrowest(values - min(0, values.min())), f"size_{name}_{level}"
        described = (
            f"c{i} {peers.type_of(values)} CODEC({codec}ZSTD({level}))"
            for i, codec in enumerate(CODECS)
        )
        peer.sql(
            f"CREATE TABLE {table} ({', '.join(described)}) ENGINE MergeTree ORDER BY tuple() "
            "SETTINGS min_bytes_for_wide_part = 0, ratio_of_defaults_for_sparse_serialization = 1"
        )
        peer.insert(table, peer.stage({f"c{i}": values for i in range(len(CODECS))}))
        assert peer.columns(f"SELECT sum(c0) FROM {table}") == [[int(values.sum())]]
        smallest = f"SELECT min(data_compressed_bytes) FROM system.columns WHERE table = '{table}'"
        total += peer.columns(smallest)[0][0]
    return total

"""fastcol on ClickHouse and PostgreSQL beside fastcol embedded: ingest, queries, disk."""

import time
from contextlib import ExitStack, closing

from bench import compare, peers, queries, senders, systems
from bench import workload as w
from bench.servers import Fastcol, cpu_seconds, file_bytes
from fastcol_server.core.storage.clickhouse.database import TIER_TABLES
from fastcol_server.core.storage.clickhouse.store import ClickHouseReader
from fastcol_server.core.storage.clickhouse.watermarks import Watermarks
from fastcol_server.core.storage.tiers import TIER_NAMES
from tests.clickhouse import Chdb
from tests.postgres import Postgres
from tests.processes import wait_for

OURS, THEIRS = "fastcol", "fastcol on ClickHouse"
SIZED_GPUS = 64


class OnClickHouse(Fastcol):
    def __init__(self, data, house, postgres):
        url = house.fresh_url()
        self._house, self._reader = house, ClickHouseReader(url)
        super().__init__(data, "--no-alerts", "--clickhouse", url, "--postgres", postgres.url())

    def wait_until_sealed(self):
        """And until ClickHouse has merged, which is part of what ingest costs."""
        while len(Watermarks(self._reader.database).cells):
            time.sleep(1)
        while self._house.sql("SELECT count() FROM system.merges") != "0":
            time.sleep(1)

    def tier_bytes(self):
        for table in TIER_TABLES.values():
            self._house.sql(f"OPTIMIZE TABLE {self._reader.database.table(table)} FINAL")
        return {name: use.file_bytes for name, use in self._reader.tier_use().items()}


class Embedded(Fastcol):
    def __init__(self, data):
        super().__init__(data, "--no-alerts")

    def tier_bytes(self):
        return {name: file_bytes(self.data / name, "*.mdb") for name in TIER_NAMES.values()}


def run(args, folder, report):
    load = systems.Workload(args.gpus, args.seconds, args.days)
    report.section(
        f"On ClickHouse: {load.gpus:,} simulated GPUs, {args.seconds} s of default agents, "
        f"{args.days} days by the hour"
    )
    if advice := peers.ClickHouse.missing():
        report.note(f"skipped: {advice}")
        return
    with Chdb(folder / "clickhouse") as house, closing(Postgres()) as postgres:
        version = house.sql("SELECT version()")
        report.note(f"ClickHouse is chdb {version} behind a small HTTP front, on this machine")
        starts = {OURS: Embedded, THEIRS: lambda data: OnClickHouse(data, house, postgres)}
        first = int((postgres.folder / "data/postmaster.pid").read_text().split()[0])
        databases = {"ClickHouse": house.processes[0].pid, "PostgreSQL": first}
        _time(starts, databases, load, folder / "timed", args, report)
        daily = {}
        for name, start in starts.items():
            with start(folder / "sized" / name) as server:
                daily[name] = _daily_bytes(server, args)
    for tier in TIER_NAMES.values():
        sizes = {name: found[tier] / SIZED_GPUS / 1e3 for name, found in daily.items()}
        report.comparison(f"Disk a day in the {tier} tier, kB a GPU", sizes)


def _time(starts, databases, load, folder, args, report):
    asked, cpu_s = {}, {}
    with ExitStack() as running:
        for name, start in starts.items():
            server = running.enter_context(start(folder / name))
            asked[name] = system = systems.OnFastcol(server, load)
            system.fill()
            wait_for(lambda server=server: server.is_resting(0.1), 600)
            before = {database: cpu_seconds(pid) for database, pid in databases.items()}
            cpu_s[name] = {"the server": system.ingest()["fastcol"]}
            if name == THEIRS:
                cpu_s[name] |= {n: cpu_seconds(pid) - before[n] for n, pid in databases.items()}
        rates = {name: load.samples / sum(used.values()) / 1e6 for name, used in cpu_s.items()}
        report.comparison("Million samples a CPU-second, with the databases'", rates, True)
        for part, seconds in cpu_s[THEIRS].items():
            report.figure(f"  CPU-seconds of {part}", seconds)
        compare.time_queries(asked, load, max(1, args.runs // 4), report)
    report.note("both stores' answers agree with numpy's")


def _daily_bytes(server, args):
    """Of default agents, as the part `dashboard` measures it."""
    hosts, end = SIZED_GPUS // w.GPUS_IN_HOST, (int(time.time()) // w.DAY_S - 1) * w.DAY_S
    first = end - args.days * w.DAY_S
    senders.flood(server.address, hosts, ((h, w.label_batch(h, first)) for h in range(hosts)))
    senders.flood(server.address, hosts, queries._history(hosts, first, end, w.HOUR_S))
    server.wait_until_sealed()
    hours = server.tier_bytes()["1h"]
    senders.flood(
        server.address, hosts, queries._backlog(w.Agents(), hosts, end, end + args.outage)
    )
    server.wait_until_sealed()
    daily = {tier: size * w.DAY_S / args.outage for tier, size in server.tier_bytes().items()}
    return daily | {"1h": hours / args.days}

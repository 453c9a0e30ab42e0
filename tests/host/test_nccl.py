import json
import os
import random
import time

import pytest

from fastcol.agent.collector import Collector
from fastcol.cli.main import main
from fastcol.errors import BadInput
from fastcol.sources.jobs.devices import Device
from fastcol.sources.nccl import files, watch
from fastcol.sources.nccl.watch import NcclWatch
from fastcol.sources.sink import Subject
from fastcol.wire.records import Event, Labels, Member, Samples
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.features.diagnosis.probes import ENDPOINTS
from fastcol_server.features.fabric.tables import LinkTables
from tests.agent.node import Node
from tests.agent.receiver import series
from tests.host.tree import standin_address
from tests.rig import T0

USING = "NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_1:2/IB [RO]; OOB eth0:10.0.0.1<0>"
WARNING = "NET/IB: Got completion from peer 192.0.2.1<9> with status=12 hca mlx5_1"


def info(text, pid=7, device=0, host="n1"):
    return f"{host}:{pid}:{pid + 1} [{device}] NCCL INFO {text}"


def warn(text=WARNING, pid=7, stamp=""):
    return f"{stamp}n1:{pid}:9 [0] transport/net_ib.cc:2244 NCCL WARN {text}"


def init(rank, ranks, gpu=0, handle="0xa", rest="commId 0xbeef"):
    bus = standin_address(gpu)[5:7]
    place = f"rank {rank} nranks {ranks} cudaDev 0 nvmlDev {gpu} busId {bus}000"
    return f"ncclCommInitRank comm {handle} {place} {rest} - Init COMPLETE"


def channel(sender, receiver, way, net):
    return f"Channel 00/0 : {sender}[3] -> {receiver}[3] [{way}] via NET/{net}/GDRDMA"


def record(time, number, time_us=2000, busbw=100.0, pid=7, rank=3, name="0x1", ranks=16):
    return {
        "header": {"id": name, "rank": rank, "n_ranks": ranks, "nnodes": 2},
        "metadata": {"dump_timestamp_us": int(time * 1e6), "hostname": "n1", "pid": pid},
        "coll_perf": {
            "coll": "AllReduce",
            "coll_sn": number,
            "coll_exec_time_us": time_us,
            "coll_busbw_gbs": busbw,
        },
    }


def dumped(*args, **options):
    return json.dumps(record(*args, **options))


@pytest.mark.parametrize(
    ("lines", "nics"),
    [
        ([USING, channel(3, 11, "send", "IB/1")], ["mlx5_1/2"]),
        ([USING, channel(11, 3, "receive", "IBext_v8/0")], ["mlx5_0/1"]),
        ([USING, channel(3, 11, "send", "IB/0(5)")], ["mlx5_0/1"]),
        ([USING, channel(3, 11, "receive", "IB/0")], []),
        ([USING, channel(3, 11, "send", "Socket/0")], []),
        *(
            (
                [f"NET/IB : Using [0]mlx5_4:2{more}/RoCE [RO]", channel(3, 4, "send", "IB/0")],
                ["mlx5_4/2"],
            )
            for more in (":7", ":7:1", "::1")  # a rail, a plane too, and a plane alone
        ),
        (
            [
                USING,
                "NET/IB : Made virtual device [2] name=mlx5_0+mlx5_1 ndevs=2",
                channel(3, 4, "send", "IB/2"),
            ],
            ["mlx5_0/1", "mlx5_1/2"],
        ),
        (
            [
                "NET/IB : Using [0]={[0] mlx5_0:1/RoCE, [1] mlx5_1:1/RoCE} [RO]",
                channel(3, 4, "send", "IB/0"),
            ],
            ["mlx5_0/1", "mlx5_1/1"],
        ),
    ],
)
def test_a_ranks_nics_whether_it_connects_early_or_late(imported, lines, nics):
    for ordered in ([*lines, init(3, 16, gpu=5)], [init(3, 16, gpu=5), *lines]):
        (member,) = imported(list(map(info, ordered)), start=T0, gpus=8).of(Member)
        assert member == (5, T0, "0xbeef", 3, 16, [f"n1/{nic}" for nic in nics], None)


def test_splits_have_one_name_on_all_their_ranks(imported):
    lines = []
    for rank, host in enumerate(("a1", "ba1")):
        parent = f"0x{rank}f"
        lines.append(info(init(rank, 2, handle=parent), 7 + rank, host=host))
        for handle in ("0xb", "0xc"):
            rest = f"parent {parent} color 4 key {rank}"
            split = info(init(rank, 2, handle=handle, rest=rest), 7 + rank, host=host)
            lines.append(f"loss=0.5{split}")
    done = imported(lines, gpus=8)
    assert [batch.host for batch in done.batches] == ["a1", "ba1"]
    assert [m.communicator for m in done.of(Member)] == ["0xbeef", "0xbeef/1.4", "0xbeef/2.4"] * 2


def test_warnings_are_on_the_gpu_at_their_own_time(imported):
    lines = ["epoch 1"] * 900 + [info(init(0, 2, gpu=4)), warn(stamp="[2025-01-08 00:01:00] ")]
    on_gpu, on_host = imported([*lines, warn("no device", pid=8)], gpus=8).of(Event)
    assert on_gpu[:4] == ("gpu", 4, T0 + 60, "nccl_warning")
    assert on_gpu.fields == {"message": WARNING, "hca": "mlx5_1"}
    assert on_host[:2] == ("host", "n1")


@pytest.mark.parametrize("function", ["ncclIbTest", "operator()", "operator new[]"])
def test_a_warning_may_name_its_function(imported, function):
    line = warn(stamp="[2025-01-08 00:01:00] ").replace(" NCCL", f" ({function}) NCCL")
    (event,) = imported(["", line]).of(Event)
    assert (event.name, event.fields) == ("nccl_warning", {"message": WARNING, "hca": "mlx5_1"})


def test_timings_count_what_the_inspector_left_out(imported, server):
    lines = [dumped(T0, 10, 1000, 300.0), dumped(T0 + 1, 11, 3000, 100.0), dumped(T0 + 15, 19)]
    lines += [dumped(T0, 12)[:-9], dumped(T0, 13, time_us=-1), dumped(T0 + 1000, 20)]
    done = imported(lines, gpus=8)
    assert done.summary.skipped.total == 2 and "taken from its rank" in done.notes
    assert done.of(Member) == [(3, T0, "0x1", 3, 16, [], None)]
    assert server.figures("nccl_time", T0, T0 + 20, 5)["mean"] == [2, None, None, 2]
    assert server.figures("nccl_busbw", T0, T0 + 5)["mean"] == [150]
    assert server.figures("nccl_ops", T0, T0 + 25, 5)["increase"] == [2, 0, 0, 8, None]


def test_the_inspectors_gpu_is_from_the_debug_log_or_the_widest_communicator(imported):
    small, wide = dumped(T0, 1, rank=1, ranks=2, name="0x2"), dumped(T0, 1, rank=11)
    assert {one.entity for one in imported([small, wide], gpus=8).of(Samples)} == {3}
    done = imported([small, wide, info(init(11, 16, gpu=6))], start=T0, gpus=8)
    assert {one.entity for one in done.of(Samples)} == {6}
    assert [member.communicator for member in done.of(Member)] == ["0xbeef"]


def seen_as(index, gpu):
    """A rank on one of the host's GPUs, to which the job's NVML gives another index."""
    return info(init(gpu, 8, gpu).replace(f"nvmlDev {gpu}", f"nvmlDev {index}"), pid=7 + gpu)


def install(server, has_addresses):
    for gpu in range(4):
        labels = {"gpu": str(gpu)} | ({"bus_id": standin_address(gpu)} if has_addresses else {})
        samples = Samples("gpu", f"GPU-{gpu}", T0, 30, 1, ["gpu_util"], [[0]])
        server.send(Labels("gpu", f"GPU-{gpu}", T0, labels), samples, host="n1.example.org")


def test_a_job_that_saw_some_gpus_is_placed_by_their_addresses(imported, server):
    install(server, has_addresses=True)
    lines = [seen_as(0, 2), seen_as(1, 3), warn(pid=10), dumped(T0, 1, pid=9, rank=2, ranks=8)]
    done = imported(lines, start=T0)
    assert [member.gpu for member in done.of(Member)] == ["GPU-2", "GPU-3"]
    assert [one.entity for one in (*done.of(Event), *done.of(Samples))] == ["GPU-3", "GPU-2"]


@pytest.mark.parametrize("is_known", [False, True])
def test_without_addresses_a_part_of_a_host_stays_unknown(imported, server, is_known):
    if is_known:
        install(server, has_addresses=False)
    done = imported([seen_as(0, 2), seen_as(1, 3), warn(pid=10)], start=T0)
    assert (done.of(Member), done.of(Event)[0].kind) == ([], "host")
    assert "not known which GPU" in done.notes
    with pytest.raises(BadInput, match="not known which GPU"):
        imported([dumped(T0, 1, ranks=4)])


def test_without_addresses_a_whole_host_is_numbered_by_their_order(imported, server):
    install(server, has_addresses=False)
    done = imported([seen_as(0, gpu) for gpu in (2, 0, 3, 1)], start=T0)
    assert [member.gpu for member in done.of(Member)] == [2, 0, 3, 1]


def test_the_command_looks_up_the_addresses(server, tmp_path):
    install(server, has_addresses=True)
    server.close()
    (log := tmp_path / "nccl.log").write_text(seen_as(0, 2) + "\n")
    assert main(["import", str(log), "--data", str(server.folder), "--start", str(T0)]) == 0
    server.open()
    [member] = server.catalog[LinkTables].members([("GPU-2", T0, T0)], [])
    assert member.rank == 2


def test_records_that_share_a_header_and_records_laid_out(imported):
    header = record(T0, 5)
    body = {"coll_perf": header.pop("coll_perf")}
    header["metadata"]["inspector_output_format_version"] = "v4.3"
    lines = [json.dumps(header | {"dump_stats": {}}), json.dumps(body), '{"p2p_perf": {}}']
    lines.append(json.dumps(record(T0, 6), indent=2))
    assert imported(lines, gpus=8).summary.found["collectives"] == 2


def result(hosts, busbw, end=("# Out of bounds values : 0 OK", "# Avg bus bandwidth    : 9.5")):
    row = "{:>12}  2  float  sum  -1  30.9  {}  {}  0  30.6  1.00  1.00  0"
    lines = ["# nThread 1 nGpus 1 minBytes 8 maxBytes 1024"]
    lines += [
        f"#  Rank  {n} Group  0 Pid  7 on {h} device  0 [0x01] H100" for n, h in enumerate(hosts)
    ]
    return [*lines, row.format(8, 0.1, 0.2), row.format(1024, busbw / 2, busbw), *end]


def test_a_result_with_nccls_lines_spliced_into_its_rows(imported):
    lines = result(["n1", "n2"], 80)
    lines[4:5] = [lines[4][:33] + info("AllReduce: opCount 0"), info("more"), lines[4][33:]]
    first, second = imported(lines).of(Event)
    assert (first.entity, second.entity, first.name) == ("n1", "n2", "nccl_test")
    assert (
        first.fields
        == second.fields
        == {
            "test": "all_reduce",
            "ranks": 2,
            "hosts": 2,
            "failed": False,
            "bytes": 1024,
            "busbw": 80,
            "mean_busbw": 9.5,
        }
    )


def test_probes_are_compared_with_their_own_past_and_their_peers(imported, server):
    runs = [("a", 100), ("a", 102), ("a", 101), ("a", 80), ("b", 100), ("c", 99), ("d", 70)]
    for hour, (host, busbw) in enumerate(runs):
        imported(result([host] * 8, busbw), host=None, start=T0 + 3600 * hour)
    imported(result(["e"] * 8, 100, end=()), host=None, start=T0)
    imported(result(["a", "b"], 20), start=T0)
    rows = json.loads(ENDPOINTS["probes"].ask(server.planner, EVERYTHING, []))["probes"]
    assert [(r["host"], r["ranks"], r["baseline"], r["peers"], r["verdict"]) for r in rows] == [
        ("e", 8, None, None, "failed"),
        ("d", 8, None, 89.5, "slow"),
        ("a", 8, 101, 89.5, "slow"),
        ("c", 8, None, 89.5, "ok"),
        ("b", 8, None, 89.5, "ok"),
        ("a", 2, None, None, "unknown"),
        ("b", 2, None, None, "unknown"),
    ]


def test_a_gpu_log_within_a_jobs_output_stays_a_gpu_log(imported):
    assert imported([info("hello"), "timestamp, utilization.gpu [%]", f"{T0}, 5"]) is None


@pytest.mark.parametrize(
    ("name", "test", "ranks", "hosts", "busbw"),
    [
        ("nccl_2.27_info_roce.log", "all_reduce", 2, 1, 216.60),
        ("nccl_tests_allreduce.log", "all_reduce", 8, 1, 235.26),
        ("nccl_tests_allgather.log", "all_gather", 8, 1, 223.39),
        ("nccl_tests_alltoall.log", "alltoall", 8, 1, 224.31),
        ("nccl_tests_gh200_16ranks.out", "all_reduce", 16, 4, 92.50),
    ],
)
def test_recorded_results(imported, samples, name, test, ranks, hosts, busbw):
    done = imported(samples / "nccl" / name)
    found = [[e.fields[field] for field in ("test", "ranks", "busbw")] for e in done.of(Event)]
    assert found == [[test, ranks, busbw]] * hosts


def test_recorded_ranks_and_timings(imported, samples):
    members = imported(samples / "nccl/nccl_2.27_info_roce.log", gpus=8).of(Member)
    assert sorted((m.gpu, m.rank, m.ranks) for m in members) == [(0, 0, 2), (1, 1, 2)]
    for name, gpu, time_ms in (("basic", 2, 61.974), ("verbose", 4, 41.057)):
        done = imported(samples / f"nccl/inspector_readme_{name}.json", gpus=8)
        assert list(series(done.of(Samples), gpu, "nccl_time").values()) == [time_ms]


def writes(node, pid, descriptor, path, flags=os.O_WRONLY):
    node.write(f"proc/{pid}/fdinfo/{descriptor}", f"pos:\t0\nflags:\t0{flags:o}\n")
    (node.root / f"proc/{pid}/fd").mkdir(exist_ok=True)
    (node.root / f"proc/{pid}/fd/{descriptor}").symlink_to(path)


class Followed:
    """A process on the first of two GPUs, whose container knows it as 7."""

    def __init__(self, folder):
        self.folder, self.records, self.now = folder, [], time.time()
        self.node = Node(folder / "root", now=self.now + 5)
        self.pid = self.node.process(NCCL_DEBUG_FILE="/scratch/run.%h.%p.txt")
        with open(self.node.root / f"proc/{self.pid}/status", "a") as status:
            status.write(f"NSpid:\t{self.pid}\t7\n")
        self.pids = {self.pid}
        self.collector = Collector("n1", {}, True, time.time)
        self.restart()

    def restart(self):
        gpus = {standin_address(n): Subject("gpu", f"GPU-{n}") for n in range(2)}

        def devices():
            return [Device(Subject("gpu", "GPU-0"), 0, 0, None, (), frozenset(self.pids))]

        self.watch = NcclWatch(str(self.node.root), self.collector, devices, lambda: gpus)

    def log(self, name, descriptor, *lines, flags=os.O_WRONLY):
        if not (path := self.folder / name).exists():
            writes(self.node, self.pid, descriptor, path, flags)
        with open(path, "a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def step(self, seconds=5):
        self.now += seconds
        self.watch.step(self.now)
        self.records = [one for some in self.collector.collect() for one in some]
        return self.records


@pytest.fixture
def followed(tmp_path):
    made = Followed(tmp_path)
    yield made
    made.pids = set()
    made.step()


def test_the_agent_follows_what_a_process_writes_to_its_end(followed):
    began = followed.now
    followed.log("run.n1.7.txt", 5, info(USING), info(init(3, 16)))
    (first,) = followed.step()
    assert first == ("GPU-0", int(followed.now), "0xbeef", 3, 16, [], None)
    followed.log("run.n1.7.txt", 5, info(channel(3, 11, "send", "IB/0")), warn(), warn())
    followed.log("n1-pid7.log", 6, dumped(began + 6, 1))
    warning, second = followed.step()
    assert second == first._replace(nics=["n1/mlx5_0/1"])
    assert (warning.entity, warning.name) == ("GPU-0", "nccl_warning")
    followed.log("n1-pid7.log", 6, dumped(began + 6, 2, time_us=4000))
    followed.pids = set()
    descriptors = len(os.listdir("/proc/self/fd"))
    assert list(series(followed.step(30), "GPU-0", "nccl_time").values()) == [3]
    assert len(os.listdir("/proc/self/fd")) == descriptors - 2


def test_logs_are_still_found_and_timed_after_the_clock_is_set_back(followed, monkeypatch):
    followed.log("n1-pid7.log", 6, dumped(followed.now + 1, 1))
    followed.step(30)
    real, month = time.time, 30 * 86_400
    monkeypatch.setattr(time, "time", lambda: real() - month)
    followed.now -= month
    followed.log("n1-pid7.log", 6, dumped(followed.now + 1, 2, time_us=4000))
    followed.log("run.n1.7.txt", 5, warn())
    records = followed.step(30)
    assert [one.name for one in records if isinstance(one, Event)] == ["nccl_warning"]
    assert list(series(records, "GPU-0", "nccl_time").values()) == [4]


def test_a_log_speaks_only_for_its_own_process_and_gpu(followed):
    followed.log("nccl.log", 5, info(init(0, 2, gpu=1)), info(init(0, 2), pid=8), warn(pid=8))
    followed.log("nccl.log", 5, dumped(followed.now + 1, 1, pid=8))
    followed.log("nccl.read", 6, info(init(0, 2)), flags=os.O_RDONLY)
    followed.log("checkpoint", 8, info(init(0, 2)))
    os.mkfifo(fifo := followed.folder / "nccl.fifo")
    writes(followed.node, followed.pid, 1, fifo)
    writes(followed.node, followed.pid, 2, followed.folder / "nowhere")
    assert not followed.step(30)


def test_garbage_floods_and_huge_lines_are_bounded(followed):
    junk = ['{"header":' + "[" * 50_000, '{"header": 1, "coll_perf": []}', "x" * 300_000]
    junk.append(dumped(followed.now + 1, 1, time_us=float("nan")))
    followed.log("out", 1, *junk, *(warn(f"number {n}") for n in range(500)), info(init(0, 2)))
    kinds = [type(one) for one in followed.step()]
    assert kinds == [Event] * watch.WARNINGS_IN_MINUTE + [Member]


def test_timings_that_outrun_the_agent_leave_a_gap(followed, monkeypatch):
    monkeypatch.setattr(watch, "BEHIND_MAX_BYTES", 4000)
    start = int(followed.now) // 5 * 5 + 10
    followed.log("n1-pid7.log", 6, dumped(start, 1))
    followed.step()
    followed.log("n1-pid7.log", 6, *(dumped(start + 15, n) for n in range(2, 99)))
    followed.log("n1-pid7.log", 6, *(dumped(start + 30, n) for n in range(99, 104)))
    readings = series(followed.step(60), "GPU-0", "nccl_ops")
    assert [at - start for at in readings] == [0, 5, 30, 35]
    assert max(readings.values()) < 6


def test_a_restarted_agent_sends_ranks_again_but_no_old_warning(followed):
    followed.node.now = time.time() - 60
    followed.pid = followed.node.process()
    followed.pids = {followed.pid}
    followed.log("out", 1, info(init(0, 2), pid=followed.pid), warn(pid=followed.pid))
    assert [type(one) for one in followed.step()] == [Member]
    followed.log("out", 1, warn(pid=followed.pid))
    assert [type(one) for one in followed.step()] == [Event]


def test_the_real_proc_gives_only_what_is_open_for_writing(tmp_path):
    (tmp_path / "nccl.read").touch()
    with open(tmp_path / "nccl.log", "w") as log, open(tmp_path / "nccl.read"):
        print("hello", file=log, flush=True)
        found = [one for one in files.candidates("", os.getpid()) if "nccl." in os.readlink(one[1])]
        ((identity, link),) = found
        with open(files.open_log(identity, link)) as copy:
            assert copy.read() == "hello\n"
        assert files.open_log(identity, "/dev/null") is None


def test_mangled_lines_never_raise_nor_get_a_batch_refused(followed, imported, server):
    chance = random.Random(3)
    sound = [info(USING), info(init(3, 16)), info(channel(3, 11, "send", "IB/0")), warn()]
    sound += [info(init(1, 2, handle="0xb", rest="parent 0xa splitCount 1 color 4 key 1"))]
    sound += [dumped(followed.now + 1, 1), *result(["n1"], 80)]
    pieces = ["", "9" * 30, "-1", "\\ud800", "\x00", "+", "/", "null", "[]", "1e999", "\u0663", " "]
    server.now = followed.now + 1000
    stored = 0
    for _ in range(40):
        lines = []
        for line in sound * 5:
            at = chance.randrange(len(line))
            mangled = line[:at] + chance.choice(pieces) + line[at + chance.randrange(3) :]
            lines.append(chance.choice([line, mangled]))
        followed.log("out", 1, *lines)
        server.send(*followed.step())
        stored += len(followed.records) + len(imported(lines, now=server.now, gpus=8).batches)
    assert stored > 80

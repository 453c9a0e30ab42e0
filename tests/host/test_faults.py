import os
import random
import time
from zoneinfo import ZoneInfo

import pytest

from fastcol.agent.collector import XIDS_BETWEEN_SENDS, Collector
from fastcol.agent.signals import Options, Signals
from fastcol.agent.state import StateFolder
from fastcol.errors import BadInput
from fastcol.metrics import MISSING
from fastcol.sources._host import HostSampler
from fastcol.sources.boot import Boot
from fastcol.sources.logs import faults, follow
from fastcol.sources.logs.follow import Follower
from fastcol.sources.logs.watch import LogWatch
from fastcol.sources.sink import Subject
from fastcol.wire.records import Event, Labels
from fastcol_server.core.inventory.scope import EVERYTHING
from tests.rig import T0

UUID = "GPU-11111111-2222-3333-4444-555555555555"
GPU = Subject("gpu", UUID)
NAMING = f"NVRM: GPU at PCI:0000:1b:00: {UUID}"
XID = "NVRM: Xid (PCI:0000:1b:00): 79, pid=12, name=secret, GPU has fallen off the bus."
SXID = "nvidia-nvswitch3: SXid (PCI:0000:86:00.0): 20034, Fatal, Link 33 LTSSM Fault Up"
MANAGED = (
    "[ERROR] [tid 841] detected NVSwitch fatal error 20034 on fid 0 on NVSwitch pci bus id "
    "00000000:86:00.0 physical id 3 port 33"
)


@pytest.mark.parametrize(
    ("line", "code", "address", "details"),
    [
        (XID, 79, "0000:1b:00", {"message": "GPU has fallen off the bus."}),
        ("NVRM: Xid (0009:0A:00): 13, x\x1b", 13, "0009:0a:00", {"message": "x"}),
        ("NVRM: Xid (PCI:0000:01:00 GPU-I:05 GPU-CI:00): 94,", 94, "0000:01:00", {"instance": 5}),
        (SXID, 20034, "0000:86:00", {"fatal": True, "link": 33, "message": SXID[-22:]}),
    ],
)
def test_lines(line, code, address, details):
    for prefix in (
        "",
        "[ 17.5] ",
        "4,7,9,-;",
        "Jan  8 00:00:01 n1 kernel: [ 17.5] ",
        "kern  :err   : ",
    ):
        assert faults.parse(prefix + line)[2:] == (code, address, details)


def test_what_is_no_error_of_its_own():
    assert not faults.parse(SXID.replace("Fatal, Link", "Data {0x0}, Link"))
    assert not faults.parse(f"5,8,9,-;audit: type=1400 name={XID}")
    assert not faults.parse(f"5,8,9,-;audit: type=1400 name=kernel: {XID}")


def drain(follower):
    lines = []
    while (some := follower.read()) is not None:
        lines += some
    return lines


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def test_following_across_rotation_truncation_and_huge_lines(tmp_path):
    path, old = tmp_path / "log", tmp_path / "log.1"
    path.write_bytes(b"history\nhalf")
    follower = Follower(str(path))
    append(path, b" of it\none\ntw")
    assert drain(follower) == [b"one"]
    path.rename(old)
    append(old, b"o\n")
    path.write_bytes(b"three\n")
    assert drain(follower) == [b"two", b"three"]
    append(old, b"late\n")
    append(path, b"x" * (3 * follow.LINE_BYTES) + b"\nfour\n")
    assert drain(follower) == [b"late", b"four"]
    path.write_bytes(b"cut\n")
    assert drain(follower) == [b"cut"]
    follower.close()


def test_lines_survive_any_way_of_writing_them(tmp_path, monkeypatch):
    monkeypatch.setattr(follow, "CHUNK_BYTES", 7)
    chance, path = random.Random(1), tmp_path / "log"
    follower, got = Follower(str(path)), []
    lines = [b"%d" % n * chance.randrange(9) for n in range(200)]
    data = b"\n".join(lines) + b"\n"
    while data:
        cut = chance.randrange(1, 40)
        append(path, data[:cut])
        data, got = data[cut:], got + drain(follower)
    assert got == lines
    follower.close()


def test_the_kernels_backlog_is_dated_and_reported_once_a_boot(tmp_path):
    os.mkfifo(path := tmp_path / "kmsg")
    device = os.open(path, os.O_RDWR)
    uptime_us = int(time.monotonic() * 1e6)

    def start(boot, *numbers):
        got = []
        os.write(
            device, "".join(f"4,{n},{uptime_us - 5_000_000},-;{XID}\n" for n in numbers).encode()
        )
        cursor = str(tmp_path / "cursor")
        LogWatch(str(path), lambda when, _: got.append(when), print, cursor, boot).step()
        return got

    began = time.time()
    (when,) = start(b"a", 10)
    assert began - 7 < when < began - 4
    assert len(start(b"a", 10, 11)) == 1
    assert len(start(b"b", 10, 11)) == 2
    os.close(device)


class Host:
    def __init__(self, folder):
        self.collector = Collector("n1", {}, True, time.time)
        self.signals = Signals(self.collector, Options(), StateFolder(folder))

    def log(self, line, ago=0):
        self.signals.report(int(time.time()) - ago, faults.parse(line))

    def sent(self, final=False):
        self.signals.flush(final)
        return [note for note in self.collector.collect().notes if isinstance(note, Event)]


@pytest.fixture
def host(tmp_path):
    made = Host(tmp_path)
    made.signals.track(GPU, {"bus_id": "00000000:1B:00.0"}, [])
    return made


def test_one_error_is_one_event_and_the_same_error_twice_is_two(host):
    host.log(XID)
    host.log(XID)
    host.signals.event(GPU, "xid", xid=79)
    first, second = host.sent()
    assert first[:2] == GPU and first.fields == {"xid": 79, "message": XID[-27:]}
    assert first[2:5] != second[2:5]
    host.signals.event(GPU, "xid", xid=79)  # the twin of the second, a send later
    assert not host.sent()
    host.signals.event(GPU, "xid", xid=79)
    host.signals.event(GPU, "xid", xid=48)
    assert [event.fields for event in host.sent()] == [{"xid": 79}, {"xid": 48}]


def test_errors_far_apart_or_on_other_gpus_are_not_twins(host):
    host.log(XID, ago=60)
    host.signals.event(GPU, "xid", xid=79)
    assert len(host.sent()) == 2
    host.log(XID.replace("79", "48"))
    host.signals.event(Subject("gpu", "GPU-b"), "xid", xid=48)
    assert len(host.sent()) == 2


def test_fabric_manager_and_the_kernel_tell_of_one_sxid(host):
    host.log(MANAGED)
    host.log(SXID)
    (event,) = host.sent()
    assert (event.kind, event.entity, event.name) == ("host", "n1", "sxid")
    assert event.fields.items() > {"sxid": 20034, "bus_id": "0000:86:00", "fatal": True}.items()


def test_a_gpu_that_nvml_never_saw(tmp_path):
    host = Host(tmp_path)
    host.log(XID)
    host.log(XID.replace("1b", "2c"))
    assert not host.sent()
    host.signals.name_gpu(*faults.named_gpu(NAMING))
    named, unnamed = host.sent(final=True)
    assert named[:2] == GPU
    assert (unnamed.entity, unnamed.fields["bus_id"]) == ("n1", "0000:2c:00")


def test_a_storm_is_bounded_and_counted(host):
    for _ in range(1000):
        host.log(XID)
    host.log(MANAGED)
    assert len(host.sent()) == XIDS_BETWEEN_SENDS + 1
    assert host.collector.dropped_events == 1000 - XIDS_BETWEEN_SENDS


@pytest.mark.parametrize(
    ("prefix", "options"),
    [
        ("[Wed Jan  8 00:01:40 2025] ", {}),
        ("[Wed Jan  8 01:01:40 2025] ", {"zone": ZoneInfo("Europe/Berlin")}),
        ("2025-01-08T02:01:40,123456+02:00 ", {}),
        ("2025-01-08T00:01:40+0000 n1 kernel: ", {"host": None}),
        ("Jan  8 00:01:40 n1 kernel: [99.9] ", {"start": T0, "host": None}),
        ("[  100.250000] ", {"start": T0}),
        ("4,77,100250000,-;", {"start": T0}),
    ],
)
def test_imported_logs(imported, server, prefix, options):
    lines = [prefix + line for line in ("usb 1-1: new device", NAMING, XID, XID, SXID)]
    imported(lines, **options)
    assert imported(lines, **options).summary.found == {"XIDs": 2, "SXids": 1}
    events = server.catalog.events.find(EVERYTHING, 0, 2**40, {}, 10)
    found = sorted(
        (event["name"], event["host"], event["entity"], event["time"]) for event in events
    )
    assert found == [("sxid", "n1", "n1", T0 + 100), *[("xid", "n1", UUID, T0 + 100)] * 2]


@pytest.mark.parametrize("import_first", [True, False])
@pytest.mark.parametrize("naming", [[NAMING], []])
def test_an_import_does_not_repeat_what_the_agent_told(imported, server, naming, import_first):
    def tell():
        labels = Labels(*GPU, T0, {"bus_id": "00000000:1B:00.0"})
        events = [Event(*GPU, T0 + 103, "xid", f"79.{n}", {"xid": 79}) for n in (1, 2)]
        server.send(labels, *events)

    def load():
        others = [XID.replace("1b", "2c"), XID.replace("79", "7")]
        imported(
            [f"2025-01-08T00:01:40Z n1 kernel: {line}" for line in [*naming, XID, XID, *others]]
        )

    for step in (load, tell, load) if import_first else (tell, load):
        step()
    events = server.catalog.events.find(EVERYTHING, 0, 2**40, {"name": ["xid"]}, 10)
    found = sorted((event["time"] - T0, event["fields"]["xid"]) for event in events)
    assert found == [(100, 7), (100, 79), (103, 79), (103, 79)]


def test_a_syslog_of_several_hosts(imported):
    lines = [f"2025-01-08T00:00:01Z {host} kernel: {SXID}" for host in ("a", "b")]
    lines.append(f"2025-01-08T00:00:02Z a nv-fabricmanager[9]: {MANAGED}")
    done = imported([*lines, f"2025-01-08T00:00:03Z a sshd[4]: no user {XID}"])
    assert [event.entity for event in done.of(Event)] == ["a", "b"]
    assert done.summary.skipped.total == 1


def test_errors_without_dates_ask_for_the_boot(imported):
    with pytest.raises(BadInput, match="--start"):
        imported([f"[ 17.5] {XID}"])


def test_recorded_logs(imported, samples):
    folder = samples / "xid"
    events = imported(folder / "dmesg_xid119.log").of(Event)
    assert [(e.entity[:12], e.fields["xid"]) for e in events] == [("GPU-509665ad", 119)] * 5
    (event,) = imported(folder / "fabricmanager.log").of(Event)
    assert event.fields.items() > {"sxid": 12028, "fatal": False, "link": 61}.items()
    assert not imported(folder / "kmsg_raw_no_xid.log").batches
    assert len(imported(folder / "xid_lines_from_gpud_tests.log", start=10**9).of(Event)) == 25


def test_io_pressure(tmp_path):
    (tmp_path / "pressure").mkdir()
    (file := tmp_path / "pressure/io").touch()
    sampler = HostSampler(str(tmp_path))
    for now, total_us in ((11, 5_000_000), (12, 5_250_000), (13, 6_260_000), (20, 6_300_000)):
        file.write_text(f"some avg10=1.00 avg60=0.00 total={total_us}\nfull avg10=0.00 total=1\n")
        sampler.sample(now)
    rows = [11, *[MISSING] * 3, 2500, 12, *[MISSING] * 3, 10000]
    assert list(sampler.channel.drain()) == rows


OFF_BUS = "NVRM: GPU 0000:1b:00.0: GPU has fallen off the bus."
PROBE = [
    "NVRM: The NVIDIA GPU 0000:1b:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
]
UNSUPPORTED = [f"{PROBE[0]} (PCI ID: 10de:0dd8)", "NVRM: installed in this system is not supported"]
SYSLOG = "2025-01-08T00:01:40Z n1 kernel: "
OFF_BUS_LOGS = {
    "one line": [SYSLOG + OFF_BUS],
    "older drivers": [SYSLOG + "NVRM: GPU at 0000:1b:00.0 has fallen off the bus."],
    "beside its XID": [SYSLOG + XID, SYSLOG + OFF_BUS],
    "kmsg": ["4,77,100250000,-;" + r"\x0a".join(PROBE)],
    "rsyslog": [SYSLOG + "#012".join(PROBE)],
    "journal": [SYSLOG + PROBE[0], *(" " * 30 + line for line in PROBE[1:])],
    "each line dated": [SYSLOG + line for line in PROBE],
    "probed again and again": [SYSLOG + line for line in PROBE * 5],
    "after another message": [SYSLOG + line for line in [*UNSUPPORTED, *PROBE]],
}


@pytest.mark.parametrize("lines", OFF_BUS_LOGS.values(), ids=OFF_BUS_LOGS)
def test_a_gpu_off_the_bus_is_one_xid_79(lines, host, tmp_path, imported):
    (path := tmp_path / "kern.log").touch()
    watch = LogWatch(str(path), host.signals.report, print)
    watch.step()
    path.write_text("\n".join([*lines, ""]))
    watch.step()
    assert [(event[:2], event.fields["xid"]) for event in host.sent()] == [(GPU, 79)]
    (event,) = imported(lines, start=T0).of(Event)
    assert (event.time, event.fields["xid"], event.fields["bus_id"]) == (T0 + 100, 79, "0000:1b:00")


def test_each_gpu_off_the_bus_is_its_own_event(imported):
    other = SYSLOG.replace("n1", "n2")
    lines = [SYSLOG + XID, SYSLOG + OFF_BUS.replace("1b", "2c")]
    lines += [line for text in PROBE for line in (SYSLOG + text.replace("1b", "3d"), other + text)]
    lines += [other + line.replace("1b", "4e") for line in UNSUPPORTED]
    lines += [f"{other}audit: name={text.replace('1b', '5f')}" for text in (OFF_BUS, *PROBE)]
    events = imported(lines, host=None).of(Event)
    assert sorted((event.entity, event.fields["bus_id"][5:7]) for event in events) == [
        *(("n1", bus) for bus in ("1b", "2c", "3d")),
        ("n2", "1b"),
    ]


def test_a_storm_leaves_room_for_another_error(host):
    for _ in range(1000):
        host.log(XID.replace("79", "13"))
    host.log(XID)
    assert [event.fields["xid"] for event in host.sent()].count(79) == 1


def test_a_clock_that_steps_never_makes_the_boot_later(tmp_path, monkeypatch):
    assert Boot(str(tmp_path)).fields() == {}
    (tmp_path / "proc/sys/kernel/random").mkdir(parents=True)
    (tmp_path / "proc/sys/kernel/random/boot_id").write_text("0a1b2c3d-0000\n")
    (tmp_path / "proc/uptime").write_text("99.52 700.01\n")
    monkeypatch.setattr(time, "monotonic", lambda: 0)
    monkeypatch.setattr(time, "time", lambda: T0)
    boot = Boot(str(tmp_path))
    for step_s, booted in (0, T0 - 100), (300, T0 - 100), (-300, T0 - 400):
        monkeypatch.setattr(time, "time", lambda step_s=step_s: T0 + step_s)
        assert boot.fields() == {"boot_id": "0a1b2c3d", "booted": booted}

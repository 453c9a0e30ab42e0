import ctypes
import json
import os
import struct
import threading

import pytest

from fastcol.agent.collector import Collector
from fastcol.errors import BadInput
from fastcol.metrics import MIB
from fastcol.sources.nics import ethtool, lldp, ports, topology, watch
from fastcol.sources.nics.watch import Nics, PortWatch
from fastcol.sources.sink import Subject
from fastcol.wire.records import Event, Labels, Links
from tests.agent.receiver import series
from tests.host.tree import Tree, ethtool_environment, standin_address
from tests.processes import wait_for
from tests.rig import T0

NIC = "n1/mlx5_0/1"


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "root")


class Bench:
    """The real watch and collector for each port, on a made-up clock."""

    def __init__(self, root):
        self.now, self.records = T0, []
        self.collector = Collector("n1", {}, True, lambda: self.now)
        self.watches = [PortWatch(port, self.collector, True) for port in ports.find(str(root))]

    def read(self, step=10):
        for one in self.watches:
            one.describe()
            one.sampler.sample(self.now)
            one.describe()
        self.now += step
        return self.collect()

    def collect(self):
        for records in self.collector.collect():
            self.records += records
        return self

    def values(self, metric, entity=NIC):
        return {at - T0: value for at, value in series(self.records, entity, metric).items()}

    def of(self, kind):
        return [record for record in self.records if isinstance(record, kind)]


def readings(tree, file, values):
    tree.nic("mlx5_0")
    bench = Bench(tree.root)
    for value in values:
        tree.set("mlx5_0", **{file: value})
        bench.read()
    return bench


def test_traffic_is_in_words_of_four_bytes_and_no_pma_is_missing(tree):
    bench = readings(tree, "port_xmit_data", [MIB // 4, "N/A (no PMA)", "", 2**64 - 1, 3 * MIB])
    assert bench.values("net_tx") == {0: 1, 30: 2**46 - 1, 40: 12}
    assert len(bench.values("net_rx")) == 5


def test_a_wrap_is_carried_and_a_reset_is_not(tree, server):
    bench = readings(tree, "out_of_sequence", [2**32 - 5, 7, 3_000_000_000, 4, 6])
    server.send(*bench.records)
    increases = server.figures("out_of_sequence", T0, T0 + 40, 10, kind="nic")["increase"]
    assert increases == [12, 2_999_999_993, None, 2]


@pytest.mark.parametrize(
    ("file", "metric", "top"),
    [
        ("symbol_error", "symbol_errors", 65535),
        ("link_downed", "link_downs", 255),
        ("port_xmit_wait", "xmit_wait", 2**32 - 1),
        ("port_rcv_data", "net_rx", 2**32 - 1),
    ],
)
def test_a_stuck_counter_is_missing_and_is_told_once(tree, file, metric, top):
    bench = readings(tree, file, [top - 1, top, top, 0])
    assert list(bench.values(metric)) == [0, 30]
    assert [(e.name, e.fields) for e in bench.of(Event)] == [("counter_stuck", {"metric": metric})]


def test_a_port_that_is_not_active_is_down_and_has_no_rate(tree):
    bench = readings(tree, "state", ["4: ACTIVE", "2: INIT", "1: DOWN", "garbage"])
    assert bench.values("link_up") == {0: 1, 10: 0, 20: 0}
    assert bench.values("link_rate") == {0: 400}


def test_labels_and_what_ethernet_does_not_count(tree):
    tree.nic("mlx5_0")
    tree.nic("mlx5_1", netdev="made1")
    tree.set("mlx5_1", **{"gids/0": "0000:" * 7 + "0000"})
    tree.nic("mlx5_2")
    tree.write("sys/class/infiniband/mlx5_2/device/physfn", "")
    bench = Bench(tree.root).read()
    assert [labels.labels for labels in bench.of(Labels)] == [
        {
            "nic": "mlx5_0/1",
            "link_layer": "InfiniBand",
            "guid": "0c42a10300000000",
            "netdev": "ib0",
        },
        {"nic": "mlx5_1/1", "link_layer": "Ethernet", "netdev": "made1"},
    ]
    assert bench.values("xmit_wait") and not bench.values("xmit_wait", "n1/mlx5_1/1")


@pytest.fixture
def ioctl(tree, monkeypatch, standin):
    tree.root.mkdir()
    environment = ethtool_environment(tree)
    monkeypatch.setenv("STANDIN_ETHTOOL", environment["STANDIN_ETHTOOL"])
    library = ctypes.CDLL(environment["LD_PRELOAD"], use_errno=True)

    def call(handle, request, argument):
        assert len(argument) == struct.calcsize("16sP16x")
        if library.ioctl(handle, ctypes.c_ulong(request), argument):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    monkeypatch.setattr(ethtool.fcntl, "ioctl", call)


def test_priorities_come_from_ethtool_and_a_bond_is_the_sum_of_its_members(tree, ioctl):
    tree.nic("mlx5_0", netdev="bond7")
    tree.write("sys/class/net/bond7/bonding/slaves", "made0 made1")
    tree.statistics("made0", rx_prio3_pause=5, rx_prio3_pause_duration=900, rx_prio0_marked=2)
    tree.statistics("made1", rx_prio3_pause=6, rx_crc_errors_phy=4, tx_prio3_bytes=3 * MIB)
    bench = Bench(tree.root).read()
    (port,) = bench.watches
    port.read_ethtool(T0)
    # More channels move every counter to another place.
    tree.statistics("made0", queue_counters=900, rx_prio3_pause=15)
    port.read_ethtool(T0 + 10)
    tree.write("sys/class/net/bond7/bonding/slaves", "made0")
    port.describe()
    port.read_ethtool(T0 + 20)
    (tree.root / "ethtool/made0").unlink()
    port.read_ethtool(T0 + 30)
    bench.collect()
    assert {r.entity for r in bench.of(Labels) if r.kind == "queue"} == {f"{NIC}/0", f"{NIC}/3"}
    assert bench.values("pause_rx", f"{NIC}/3") == {0: 11, 10: 21}
    assert bench.values("pause_rx_time", f"{NIC}/3")[0] == 900
    assert bench.values("net_tx", f"{NIC}/3")[0] == 3
    assert bench.values("ecn_marked", f"{NIC}/0")[0] == 2
    assert not bench.values("pause_rx", f"{NIC}/0")
    assert bench.values("rx_errors") == {0: 4, 10: 4}


def test_nearest_is_by_shared_bridges_then_by_numa_node(tree):
    tree.gpu(0, "pci0000:10/a/b/c0")
    tree.gpu(1, "pci0000:10/a/b/c3")
    tree.gpu(2, "pci0000:90/a", numa=1)
    tree.nic("mlx5_0", "pci0000:10/a/b/c1")
    tree.nic("mlx5_1", "pci0000:10/a/b/c2")
    tree.nic("mlx5_2", "pci0000:10/z")
    tree.nic("mlx5_3", "pci0000:a0/a", numa=1)
    found = ports.find(str(tree.root))

    def near(gpu):
        bus_id = f"0000{standin_address(gpu).upper()}.0"
        return [port.device for port in topology.nearest(str(tree.root), bus_id, found)]

    assert [near(gpu) for gpu in range(4)] == [*[["mlx5_0", "mlx5_1"]] * 2, ["mlx5_3"], []]


@pytest.fixture
def nics(tree):
    bench = Bench(tree.root / "nothing")
    made = Nics(str(tree.root), bench.collector, ["ethtool", "lldp"])
    yield made, bench
    for one in made.watches.values():
        one.stop()


def test_a_card_that_hangs_is_reported_and_holds_up_no_other(tree, nics, monkeypatch):
    made, bench = nics
    tree.nic("mlx5_0")
    tree.nic("mlx5_1")
    released, labels = threading.Event(), ports.Port.labels

    def hanging(port):
        return (port.device == "mlx5_1" or released.wait()) and labels(port)

    monkeypatch.setattr(ports.Port, "labels", hanging)
    monkeypatch.setattr(watch, "HUNG_AFTER_S", 0.2)

    def told():
        made.review({})
        return [event.name for event in bench.collect().of(Event) if event.entity == NIC]

    wait_for(lambda: told() and bench.values("net_tx", "n1/mlx5_1/1"))
    assert not bench.values("net_tx")
    released.set()
    wait_for(lambda: told()[:2] == ["nic_hung", "nic_back"])


def neighbour(switch, port, role="Bridge"):
    chassis = {
        "id": {"type": "mac", "value": "aa:bb"},
        "capability": {"type": role, "enabled": True},
    }
    return {
        "chassis": {switch: chassis} if switch else chassis,
        "port": {"id": {"type": "ifname", "value": port}},
    }


def lldp_text(*pairs):
    listed = [{interface: seen} for interface, seen in pairs]
    return json.dumps({"lldp": {"interface": listed[0] if len(listed) == 1 else listed}}, indent=2)


def test_links_outlast_a_lost_card_and_a_silent_neighbour(tree, nics, monkeypatch):
    made, bench = nics
    tree.gpu(0, "pci0000:10/a/b")
    tree.nic("mlx5_0", "pci0000:10/a/c", netdev="made0")
    tree.nic("mlx5_1", "pci0000:20")
    gpus = {standin_address(0): Subject("gpu", "GPU-a")}
    made.review(gpus)
    wait_for(lambda: any(one.wires for one in made.watches.values()))
    for seen in ({"made0": ["leaf1/Ethernet0"]}, {}, {"made0": ["leaf2/Ethernet4"]}):
        monkeypatch.setattr(lldp, "ask", lambda root, seen=seen: seen)
        made.read_lldp()
    (tree.root / "sys/class/infiniband/mlx5_0").rename(tree.root / "gone")
    made.review(gpus)
    assert [port.device for port in made.watches] == ["mlx5_1"]
    assert [(one.entity, one.via, one.peers) for one in bench.collect().of(Links)] == [
        ("GPU-a", "pci", [("nic", NIC)]),
        (NIC, "lldp", [("port", "leaf1/Ethernet0")]),
        (NIC, "lldp", [("port", "leaf2/Ethernet4")]),
    ]


def test_the_shapes_of_lldpctls_json():
    assert lldp.neighbours(lldp_text(("e0", neighbour("leaf", "swp1")))) == {"e0": ["leaf/swp1"]}
    by_mac = neighbour("leaf", "") | {"port": {"id": {"type": "mac", "value": "1"}, "descr": "p2"}}
    text = lldp_text(
        ("e0", neighbour("", "1/1")), ("e0", neighbour("n2", "e", "Station")), ("e1", by_mac)
    )
    assert lldp.neighbours(text) == {"e0": ["aa:bb/1/1"], "e1": ["leaf/p2"]}
    for bad in ('{"lldp": [{"interface": []}]}', text[:-9], lldp_text(("e0", neighbour("s", 5)))):
        with pytest.raises(BadInput):
            lldp.neighbours(bad)


@pytest.mark.parametrize(
    "naming",
    ["mlx5_4 port 1 ==> e0 (Up)", "link mlx5_4/1 state ACTIVE physical_state LINK_UP netdev e0 "],
)
def test_imported_neighbours_take_their_rdma_names(imported, naming):
    text = lldp_text(("e0", neighbour("leaf", "swp1")), ("mgmt", neighbour("oob", "7")))
    (links,) = imported([naming, text], start=T0).of(Links)
    assert links == ("nic", "n1/mlx5_4/1", T0, "lldp", [("port", "leaf/swp1")])
    unnamed = imported(text)
    assert [one.entity for one in unnamed.of(Links)] == ["n1/e0/1", "n1/mgmt/1"]
    assert "rdma link" in unnamed.notes


def test_recorded_neighbours(imported, samples):
    found = imported(samples / "fabric/lldpctl_clnet36.json").of(Links)
    assert found[1][1::3] == ("n1/eth0/1", [("port", "CL-RLF233/FourHundredGigE1/0/98")])
    assert len(imported(samples / "fabric/lldpctl_dracog24.json").of(Links)) == 1
    assert not imported(samples / "fabric/lldpctl_empty.json").batches


def test_recorded_sysfs(tree, samples):
    tree.link("sys/class/infiniband", samples / "fabric/sysfs_h100_gpud")
    bench = Bench(tree.root).read()
    layers = [one.labels["link_layer"] for one in bench.of(Labels)]
    assert layers == ["InfiniBand"] * 8 + ["Ethernet"]
    assert bench.values("net_tx") == {0: 230442669431839 * 4 // MIB}
    assert bench.values("xmit_wait") == {0: 2489603687}
    assert bench.values("rx_errors") == {0: 14} and not bench.values("ecn_marked")


def test_a_recorded_port_that_never_came_up(tree, samples):
    for path, text in json.loads((samples / "fabric/gcm_sysfs_stuck_ib.json").read_text()).items():
        if "/infiniband/" in path and "/ports/" in path:
            tree.write(f"sys/class/infiniband/{path.partition('/infiniband/')[2]}", text.strip())
    bench = Bench(tree.root).read()
    down = [w.port.device for w in bench.watches if not bench.values("link_up", w.subject.id)[0]]
    assert down == ["mlx5_6", "mlx5_8"]

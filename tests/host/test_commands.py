"""The real agent, server and doctor on a made-up host."""

import json
import os
import sqlite3
import subprocess

import pytest

from fastcol.metrics import MIB
from tests.agent.node import Node
from tests.host.test_faults import MANAGED, SXID, XID, append
from tests.host.test_nccl import USING, channel, info, init, result, writes
from tests.host.test_nics import lldp_text, neighbour
from tests.host.tree import Tree, ethtool_environment
from tests.processes import FASTCOL, Server, fastcol, wait_for

pytestmark = pytest.mark.slow


def made_up_host(root, host):
    tree = Tree(root)
    tree.gpu(0, "pci0000:10/a/b")
    tree.nic("mlx5_0", "pci0000:10/a/c", netdev="made0")
    tree.nic("mlx5_1", "pci0000:20")
    tree.set("mlx5_1", symbol_error=65535, state="2: INIT")
    tree.statistics("made0", rx_prio3_pause=9, tx_prio3_bytes=MIB)
    tree.write("run/lldpd.socket", "")
    answer = lldp_text(("made0", neighbour("leaf1", "Ethernet8")))
    tree.write("bin/lldpctl", f"#!/bin/sh\ncat <<'END'\n{answer}\nEND")
    (root / "bin/lldpctl").chmod(0o755)
    tree.write("var/log/fabricmanager.log", "")
    (root / "dev").mkdir()
    os.mkfifo(root / "dev/kmsg")
    path = f"{root}/bin:{os.environ['PATH']}"
    return host.environ | ethtool_environment(tree) | {"PATH": path}


def test_from_the_host_to_the_server(standin, tmp_path):
    host, root = standin("h100", 1), tmp_path / "root"
    environ = made_up_host(root, host)
    node = Node(root)
    pid = node.slurm_job(42, "0")
    host.run(0, pid)
    lines = [USING, init(0, 2), channel(0, 1, "send", "IB/0")]
    writes(node, pid, 1, node.write("out", "".join(f"{info(line, pid)}\n" for line in lines)))
    kernel = os.open(root / "dev/kmsg", os.O_RDWR)
    with Server(tmp_path / "data") as server:
        words = ["agent", "--server", server.listen, "--host", "n1", "--send-every", "300ms"]
        words += ["--state", tmp_path / "state", "--host-root", root, "--nccl"]
        agent = subprocess.Popen([*FASTCOL, *words], env=environ)

        def events(name):
            return server.get("events", name=name)["events"]

        def stored(query):
            with sqlite3.connect(tmp_path / "data/catalog.db") as catalog:
                return catalog.execute(query).fetchall()

        try:
            wait_for(lambda: server.get("entities")["entities"])
            host.raise_xid(0, 79)
            os.write(kernel, f"4,1,1,-;{XID}\n SUBSYSTEM=pci\n4,2,2,-;{SXID}\n".encode())
            append(
                root / "var/log/fabricmanager.log", f"[Jan 08 2025 00:00:00] {MANAGED}\n".encode()
            )
            (queue,) = wait_for(lambda: server.get("entities", kind="queue")["entities"], 60)
            wait_for(lambda: stored("SELECT nics FROM ranks") == [("n1/mlx5_0/1",)])
            wait_for(lambda: len(stored("SELECT * FROM links")) == 2 and events("counter_stuck"))
        finally:
            agent.terminate()
            assert agent.wait() == 0
            os.close(kernel)
        assert queue["labels"].items() >= {"nic": "mlx5_0/1", "class": "3"}.items()
        assert sorted(stored("SELECT via, peers FROM links")) == [
            ("lldp", '[["port","leaf1/Ethernet8"]]'),
            ("pci", '[["nic","n1/mlx5_0/1"]]'),
        ]
        assert [event["entity"] for event in events("xid")] == host.uuids
        assert len(events("sxid")) == 1
        (sender,) = server.get("senders")["senders"]
        assert not sender["refused"] and not sender["rejected"]

        (tmp_path / "probe.out").write_text("\n".join(result(["n1", "n2"], 80)))
        fastcol("import", tmp_path / "probe.out", "--url", server.url)
        listed = fastcol("probes", "n2", "--url", server.url, "--format", "csv").stdout
        assert listed.endswith(",all_reduce,2,2,1024,80,,,,unknown\n") and listed.count("\n") == 2


def test_doctor_says_what_there_is_and_how_to_get_the_rest(standin, tmp_path):
    host = standin("h100", 1)
    environ = made_up_host(tmp_path / "root", host)

    def doctor(root, *words):
        words = ["--host-root", root, "--state", tmp_path / "state", *words]
        return fastcol("doctor", *words, env=environ).stdout

    report = json.loads(doctor(tmp_path / "root", "--format", "json"))
    signals = {one["source"]: one["detail"] for one in report["signals"]}
    assert "priority 3" in signals["pause mlx5_0/1"]
    assert signals["cable mlx5_0/1"] == "goes to leaf1/Ethernet8"
    assert signals["nearest"] == "GPU 0: mlx5_0/1"
    assert (
        "2: INIT" in signals["NIC mlx5_1/1"] and "symbol_errors: stuck" in signals["NIC mlx5_1/1"]
    )
    bare = " ".join(doctor(host.folder).split())
    assert all(mend in bare for mend in ("modprobe mlx5_ib", "--kernel-log", "--nccl"))


def test_a_host_without_nics_loads_nothing_for_them(site):
    site = site(gpus=1)
    agent = site.start_agent()
    wait_for(lambda: site.receiver.status.get("gpus"))
    with open(f"/proc/{agent.pid}/maps") as maps:
        assert not [line for line in maps if "/nics/" in line or "/_json." in line]

"""From the kernel's log of a real agent to an incident, and on to its end. GPUs are simulated."""

import subprocess
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest

from tests.processes import FASTCOL, Server, fastcol, wait_for
from tests.standin import StandIn

pytestmark = pytest.mark.slow

LINK = "NVRM: Xid (PCI:{}): {}, NETIR_LINK_EVT  {}   XC0 i0 Link 02 (0x025001c6 0x00000000)"
OFF_BUS = """NVRM: The NVIDIA GPU 0000:fe:00.0
               NVRM: (PCI ID: 10de:2330) installed in this system has
               NVRM: fallen off the bus and is not responding to commands."""


def test_faults_outlast_a_window_and_end_with_the_next_boot(tmp_path):
    log, proc = tmp_path / "kern.log", tmp_path / "root/proc"
    (proc / "sys/kernel/random").mkdir(parents=True)
    host = StandIn(tmp_path / "nvml", gpus=2)

    @contextmanager
    def booted(boot_id, uptime_s):
        (proc / "sys/kernel/random/boot_id").write_text(boot_id)
        (proc / "uptime").write_text(f"{uptime_s}.00 0.00\n")
        words = ["agent", "--server", server.listen, "--nvml", host.library, "--host=n1"]
        words += ["--state", tmp_path / "state", "--send-every=300ms", "--kernel-log", log]
        words += ["--host-root", tmp_path / "root", "--kubelet-socket", tmp_path / "none.sock"]
        with subprocess.Popen([*FASTCOL, *map(str, words)]) as agent, ExitStack() as stack:
            stack.callback(agent.terminate)
            yield

    def members():
        found = server.get("incidents")["incidents"] and server.get("incident", id=1)["members"]
        return {(one["rule"], one["place"], one["muted"]) for one in found if not one["until"]}

    def addresses():
        labels = [one["labels"] for one in server.get("entities")["entities"]]
        found = {one["gpu"]: one["bus_id"][4:-2] for one in labels if "bus_id" in one}
        return found if len(found) == 2 else None

    log.touch()
    with Server(tmp_path / "data", "--alert-every=1s") as server:
        run = partial(fastcol, "alerts", "--url", server.url)
        with booted("first", 1000):
            bus = wait_for(addresses, 60)
            refused = run("mute", "3", "--for=1h", "--reason=fans", check=False)
            assert refused.returncode == 1 and "no host is called 3" in refused.stderr
            run("mute", "n1", "--for=1h", "--reason=fans")
            host.raise_xid(1, 149)
            wait_for(members)  # NVML's report is first, and has no severity
            lines = LINK.format(bus["0"], 145, "Nonfatal"), LINK.format(bus["1"], 149, "Fatal")
            log.write_text("\n".join([*lines, OFF_BUS, ""]))
            faults = {
                ("xid_nvlink_minor", "n1 GPU 0"),
                ("xid_nvlink", "n1 GPU 1"),
                ("xid_bus", "n1"),
            }
            wait_for(lambda: members() >= {(*one, "maintenance: fans") for one in faults}, 60)
            run("unmute", "1")
            wait_for(lambda: members() >= {(*one, None) for one in faults if "minor" not in one[0]})
            assert "State:   critical" in run("show", "1").stdout
        last = max(event["time"] for event in server.get("events", name="xid")["events"])
        wait_for(lambda: time.time() > last + 2)
        with booted("second", 0):
            wait_for(lambda: not members(), 60)
        assert "host rebooted" in run("show", "1").stdout

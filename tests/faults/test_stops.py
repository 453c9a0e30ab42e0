"""What a real agent loses when it is killed, restarted, or started before its host has a name."""

import signal
import socket
import time

import pytest

from tests.faults.host import Host, seconds_stored
from tests.processes import Server, wait_for

pytestmark = pytest.mark.slow

EVERY_S = 2
SENDING = "--send-every", f"{EVERY_S}s"


def total(server, metric, start, end):
    answer = server.get("query", metric=metric, where="gpu=1", start=start, end=end, step="total")
    series = answer["series"][0] if answer["series"] else {"seconds": [0]}
    return {name: values[0] for name, values in series.items() if isinstance(values, list)}


def spooled(host):
    return list((host.state / "spool").iterdir())


def wait_until(moment):
    wait_for(lambda: time.time() >= moment, 90)


@pytest.mark.parametrize("resolution", ["1s", "30s"])
@pytest.mark.parametrize("outage", ["refusing", "frozen", "silent from the start"])
def test_a_kill_during_an_outage_loses_at_most_two_intervals(tmp_path, outage, resolution):
    options = *SENDING, "--resolution", resolution
    with Host(tmp_path) as host, socket.create_server(("127.0.0.1", 0)) as silent:
        with Server(tmp_path / "data") as server:
            is_silent = outage == "silent from the start"
            host.start(
                f"127.0.0.1:{silent.getsockname()[1]}" if is_silent else server.listen, *options
            )
            if not is_silent:
                wait_for(lambda: server.get("senders")["senders"])
                server.process.send_signal(signal.SIGSTOP if outage == "frozen" else signal.SIGTERM)
            host.sample(5 * EVERY_S)
            host.stop(signal.SIGKILL)
            killed_at = time.time()
            server.stop(signal.SIGKILL)  # so that it never reads what was sent to it
        with Server(tmp_path / "data") as server:
            host.start(server.listen, *options)
            wait_for(lambda: not spooled(host))
            host.stop()
            stored = total(server, "temp", int(killed_at) - 600, int(killed_at) + 600)["seconds"]
            assert 0 <= host.nvml.asked(1, "temp") - stored <= 2 * EVERY_S


def test_a_healthy_agent_writes_no_readings(tmp_path):
    with Server(tmp_path / "data") as server, Host(tmp_path) as host:
        host.start(server.listen, "--resolution", "30s")
        wait_for(lambda: server.get("senders")["senders"])
        before = (host.state / "spool").stat().st_mtime_ns
        host.sample(12)
        assert (host.state / "spool").stat().st_mtime_ns == before
        assert not (host.state / "windows").exists()


@pytest.mark.parametrize(("resolution", "stop_at"), [("30s", 12), ("30s", 28), ("1s", 28)])
def test_a_clean_restart_loses_nothing_and_counts_nothing_twice(tmp_path, resolution, stop_at):
    """A stop at :28 lasts until after the reading of energy at :30."""
    options = *SENDING, "--resolution", resolution
    with Server(tmp_path / "data") as server, Host(tmp_path) as host:
        host.start(server.listen, *options)
        window = (int(time.time()) + 31) // 30 * 30
        wait_until(window + stop_at)
        assert host.stop() == 0
        wait_until(window + stop_at + 4)
        host.start(server.listen, *options)
        end = window + (30 if stop_at == 12 else 60)
        wait_until(end + 2)
        host.sample(1)
        assert host.stop() == 0
        stored = total(server, "temp", window - 600, end + 600)["seconds"]
        energy = total(server, "energy", window, end)
        assert 0 <= host.nvml.asked(1, "temp") - stored <= 2  # one may come as each agent ends
        assert energy["seconds"] == end - window
        assert energy["increase"] == pytest.approx(300 * (end - window), rel=0.05)


def test_a_host_that_is_named_late_reports_everything_under_that_name(tmp_path):
    with Server(tmp_path / "data") as server, Host(tmp_path, "localhost.localdomain") as host:
        host.nvml.run(0, pid := host.node.process())
        host.start(server.listen, *SENDING)
        host.sample(4)
        assert not server.get("senders")["senders"]
        host.set_name("n7")
        wait_for(lambda: server.get("jobs")["jobs"] and not spooled(host))
        host.stop()
        assert 0 <= host.nvml.asked(1, "temp") - len(seconds_stored(server)) <= 1
        host.start(server.listen, *SENDING)
        host.sample(2)
        host.stop()
        assert [job["job"] for job in server.get("jobs")["jobs"]] == [f"n7:{pid}"]
        senders = wait_for(lambda: server.get("senders")["senders"])  # saved every few seconds
        assert [sender["host"] for sender in senders] == ["n7"]
        for kind in ("host", "gpu"):
            entities = server.get("entities", kind=kind)["entities"]
            assert {entity["labels"]["host"] for entity in entities} == {"n7"}
        assert server.get("status")["entities"]["host"] == 1


def test_a_users_agent_moves_to_the_state_folder_of_its_new_name(tmp_path):
    with Server(tmp_path / "data") as server, Host(tmp_path, "localhost") as host:
        host.setup += ["import os", "os.geteuid = lambda: 1001"]
        host.setup += ["from fastcol.agent import state", "state.SYSTEM_FOLDER = '/nonexistent'"]
        host.start(server.listen, *SENDING, state=False, XDG_STATE_HOME=str(tmp_path))
        began = time.time()
        host.sample(3)
        host.set_name("n7")
        wait_for((tmp_path / "fastcol/agent-n7/report").exists)
        assert min(seconds_stored(server)) <= began


def test_up_works_on_a_machine_that_is_called_localhost(tmp_path):
    host = Host(tmp_path, "localhost")
    (tmp_path / "sitecustomize.py").write_text("\n".join(host.setup))
    environ = host.nvml.environ | {"PYTHONPATH": str(tmp_path)}
    with Server(tmp_path / "data", "--state", host.state, command="up", env=environ) as server:
        assert wait_for(lambda: server.get("senders")["senders"])[0]["host"] == "localhost"
        wait_for(lambda: seconds_stored(server))

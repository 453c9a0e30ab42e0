"""A real server, agent, Slurm and Alertmanager. Only the GPUs are simulated."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack
from functools import partial

import pytest

from fastcol.wire.records import Batch, Event, Source
from tests.notifications.receivers import RealAlertmanager, Receiver
from tests.processes import FASTCOL, Server, fastcol, wait_for
from tests.slurm.cluster import Cluster
from tests.standin import GPU_IS_LOST, StandIn

pytestmark = pytest.mark.slow

CONFIG = """
[server]
auth = true
sinfo = true
poll-every = "1s"
alert-every = "1s"
alertmanager = ["{alertmanager}"]
page-when-down = true
webhook = ["{webhook}/SECRET"]

[closed-loop]
command = ["scontrol", "update", "NodeName={{node}}", "State=DRAIN", "Reason={{reason}}"]
fleet-share = 100
dry-run = false
"""


def test_from_a_fault_to_a_drained_node(tmp_path):
    with ExitStack() as stack:
        slurm, pager, hook = (
            stack.enter_context(one) for one in (Cluster(), Receiver(), Receiver(500))
        )
        manager = stack.enter_context(RealAlertmanager(tmp_path, pager))
        manager.start()
        config, data, token = tmp_path / "site.toml", tmp_path / "data", tmp_path / "token"
        config.write_text(CONFIG.format(alertmanager=manager.url, webhook=hook.url))
        token.write_text(
            fastcol("token", "create", "--role=admin", "--name=ops", "--data", data).stdout
        )
        server = stack.enter_context(Server(data, "--config", config, env=slurm.environ))
        host = StandIn(tmp_path / "nvml", gpus=slurm.gpus)
        words = ["agent", "--server", server.listen, "--token-file", token, "--nvml", host.library]
        words += ["--host", f"{slurm.node}.north", "--state", tmp_path / "state"]
        words += ["--send-every=300ms", "--kubelet-socket", tmp_path / "none.sock"]
        agent = stack.enter_context(subprocess.Popen([*FASTCOL, *map(str, words)]))
        stack.callback(agent.kill)

        def get(name):
            headers = {"Authorization": f"Bearer {token.read_text().strip()}"}
            return json.loads(server.request(f"/api/v1/{name}", None, headers)[1])

        def states():
            return [action["state"] for action in get("actions?from=0")["actions"]]

        run = partial(fastcol, "alerts", "--url", server.url, "--token-file", token)
        node = partial(slurm.run, "sinfo", "--noheader", "--format=%T %E")
        wait_for(lambda: get("site")["level"])

        # One signal pages, and waits for a person.
        host.raise_xid(1, 119)
        wait_for(lambda: states() == ["asking"] and pager.pages() and hook.taken)
        assert pager.pages() == [("xid_firmware", "firing")] and node() == "idle none"
        assert "waits for approval" in hook.taken[0]["text"]
        assert "NodeName=" + slurm.node in run("approve", "1").stdout
        wait_for(lambda: node() == "drained fastcol incident 1 xid_firmware")
        wait_for(lambda: ("xid_firmware", "resolved") in pager.pages())

        # Back in service with no sign of a repair, it pages again until someone resolves it.
        slurm.run("scontrol", "update", f"NodeName={slurm.node}", "State=RESUME")
        wait_for(lambda: pager.pages().count(("xid_firmware", "firing")) == 2, 60)
        assert "ends at the next check" in run("resolve", "1", "--reason=reset it").stdout
        wait_for(lambda: hook.taken[-1]["status"] == "resolved")

        # Two signals drain it with nobody asked.
        host.raise_xid(2, 79)
        host.fail(2, GPU_IS_LOST)
        wait_for(lambda: node() == "drained fastcol incident 2 xid_bus")
        wait_for(lambda: states() == ["done", "done"])

        shown = run("show", "1").stdout
        assert f"Verdict: gpu ({slurm.node}.north GPU 1)" in shown and "(ops)  approved" in shown
        assert "To try:  Drain the host" in shown
        grade = fastcol("doctor", "--site", "--url", server.url, "--token-file", token).stdout
        met = {line[16:31].strip() for line in grade.splitlines() if " yes " in line}
        assert "at L1, monitored" in grade and met >= {"delivery", "heartbeat", "drains", "loop"}
        assert "SECRET" not in json.dumps(get("alerting"))
        assert manager.alerts().keys() >= {"FastcolHeartbeat", "FastcolDown"}
        server.stop(signal.SIGKILL)
        assert fastcol("alerts", "--data", data, "--format=csv").stdout.splitlines()[1][:2] == "2,"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("[rules.hot]\nmetric = 'temp'", "site.toml: [rules.hot] needs 'above' or 'below'"),
        (
            "[closed-loop]\ncommand = ['true', '{host}']\ndry-run = false",
            "cannot go with --no-auth",
        ),
    ],
)
def test_a_wrong_configuration_stops_the_start(tmp_path, config, message):
    (tmp_path / "site.toml").write_text(config)
    ports = "--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--no-auth"
    done = fastcol("server", "--data=data", "--config=site.toml", *ports, check=False, cwd=tmp_path)
    assert done.returncode == 1 and message in done.stderr


def test_a_demo_with_the_sites_configuration_runs_no_command(tmp_path):
    config = tmp_path / "site.toml"
    loop = f"command = ['touch', '{tmp_path}/ran-{{node}}']\ndry-run = false\nfleet-share = 100"
    config.write_text(f"[closed-loop]\n{loop}")
    options = "--gpus=8", "--alert-every=1s", "--config", config
    with Server(tmp_path / "data", *options, command="demo") as demo:
        labels, now = demo.get("entities")["entities"][0]["labels"], int(time.time())
        events = [Event("gpu", labels["uuid"], now, "xid", "1", {"xid": 119})]
        demo.send(Batch(labels["host"], Source.PUSH, events))
        wait_for(lambda: demo.get("actions")["actions"])
        assert "as a dry run" in fastcol("alerts", "approve", "1", "--url", demo.url).stdout
        wait_for(lambda: demo.get("actions")["actions"][0]["state"] == "dry run")
        assert demo.get("alerting")["loop"] == "dry run" and not list(tmp_path.glob("ran-*"))

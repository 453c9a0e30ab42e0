"""Three real recordings of 8 H100s, through real agents under a real Slurm, to the browser.

The stand-in library plays each second's mean, in real time. pandas works out what to expect.
"""

import json
import subprocess
import time
from contextlib import ExitStack

import pandas as pd
import pytest

from tests.processes import FASTCOL, Server, fastcol, wait_for
from tests.slurm.cluster import Cluster
from tests.standin import StandIn
from tests.standin.frames import recorded
from tests.web.conftest import browser, visit  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.longest, pytest.mark.timeout(900)]

# Each node's recording, and the sizes of the jobs that share the node.
NODES = {"train_tp_pp_node0": [8], "train_gradaccum": [5, 3], "idle_model_loaded": [8]}
COLUMNS = {"gpu_util": "gpu_util_pct", "sm_active": "sm_active", "tensor_active": "tensor_active"}


def replayed(path, origin, start, end, gpus):
    """The rows of those GPUs that were played from `start` to `end`, one for each second."""
    rows = pd.read_csv(path)
    rows["second"] = rows.timestamp.astype(int).rank(method="dense").astype(int) - 1
    means = rows.groupby(["second", "gpu"], as_index=False).mean(numeric_only=True)
    means[["sm_active", "tensor_active"]] *= 100
    played = pd.DataFrame({"time": range(start, end)})
    played["second"] = (played.time - origin).clip(lower=0) % (rows.second.max() + 1)
    return played.merge(means[means.gpu.isin(gpus)])


def start_agent(slurm, node, host, server, folder):
    """The nodes share this machine, so each agent is shown only its own node's files."""
    configuration = folder / "root" / slurm.folder.relative_to("/")
    configuration.parent.mkdir(parents=True)
    configuration.symlink_to(slurm.folder)
    words = ["agent", "--server", server.listen, "--host", node, "--nvml", host.library]
    words += ["--state", folder / "state", "--host-root", folder / "root"]
    return subprocess.Popen([*FASTCOL, *map(str, words), "--hooks", f"{slurm.hooks}/{node}"])


@pytest.fixture
def site(samples, tmp_path):
    """The server once the jobs are over, and for each job the readings that were played to it."""
    paths = [samples / "traces" / f"h100x8_dcgm100ms_{name}.csv" for name in NODES]
    hosts = [StandIn(tmp_path / path.stem, frames=recorded(path)) for path in paths]
    with ExitStack() as stack:
        slurm = Cluster(8, accounting=True, nodes=3)
        slurm.has_cgroups = False  # other tests' agents would find these long jobs there
        stack.enter_context(slurm)
        for hook in (slurm.folder / "prolog", slurm.folder / "epilog"):
            hook.write_text(hook.read_text().replace("/hooks ", "/hooks/$SLURMD_NODENAME "))
        polling = ["--sacct", "--poll-every", "5s", "--sacct-history", "1h"]
        server = stack.enter_context(Server(tmp_path / "data", *polling, env=slurm.environ))
        # The energy counter is read on each half minute. Jobs that start long before its first
        # reading get their energy from each second's power, which can be compared closely; the
        # counter's windows would be prorated at a job's ends, which here costs up to 2%.
        time.sleep((2 - time.time()) % 30)
        for node, host in zip(slurm.nodes, hosts, strict=True):
            agent = start_agent(slurm, node, host, server, tmp_path / node)
            stack.callback(agent.wait)
            stack.callback(agent.terminate)
            host.control.start = 2**40  # holds the first frame
        wait_for(lambda: all(host.asked(7, "sm_active") for host in hosts), 60)

        origin, placed = int(time.time()) + 2, {}
        for node, host, path, sizes in zip(slurm.nodes, hosts, paths, NODES.values(), strict=True):
            host.control.start = origin
            for size in sizes:
                script = f"echo $SLURM_JOB_GPUS > gpus-$SLURM_JOB_ID; sleep {len(host.frames)}"
                options = [f"--gres=gpu:{size}", f"--nodelist={node}", f"--job-name={path.stem}"]
                placed[slurm.submit(script, *options)] = host, path
        time.sleep(max(len(host.frames) for host in hosts))
        for job in placed:
            wait_for(lambda job=job: server.get("job", id=job)["state"] == "COMPLETED", 120)
        # The energy counter's next reading closes the last window.
        last = max(server.get("job", id=job)["end"] for job in placed)
        time.sleep(max(0, last - last % 30 + 42 - time.time()))

        jobs = {}
        for job, (host, path) in placed.items():
            # Slurm numbers /dev/nvidiaN, and the stand-in's minor numbers run against its indexes.
            gpus = [7 - int(n) for n in (slurm.folder / f"gpus-{job}").read_text().split(",")]
            times = slurm.run("sacct", "-nXP", "-j", job, "-o", "start,end").split("|")
            start, end = (int(time.mktime(time.strptime(t, "%Y-%m-%dT%H:%M:%S"))) for t in times)
            rows = replayed(path, origin, start, end, gpus)
            jobs[job] = rows.assign(uuid=[host.uuids[gpu] for gpu in rows.gpu])
        yield server, jobs


def test_from_real_recordings_to_each_jobs_figures_and_one_gpus_second(site, visit):  # noqa: F811
    server, jobs = site
    for job, rows in jobs.items():
        report = json.loads(fastcol("job", job, "--url", server.url, "--format", "json").stdout)
        assert {gpu["uuid"] for gpu in report["devices"]} == set(rows.uuid)
        assert not any(gpu["inferred"] for gpu in report["devices"])
        (power,) = server.get(
            "query", metric="power", where=f"job={job}", start=rows.time.min(), step="total"
        )["series"]
        pairs = {name: (report["means"][name], rows[c].mean()) for name, c in COLUMNS.items()}
        pairs |= {
            "GPU-hours": (report["allocated_gpu_hours"], len(rows) / 3600),
            "mean power": (power["mean"][0], rows.power_w.mean()),
            "peak power": (power["max"][0], rows.power_w.max()),
            "peak memory": (report["mem_peak_mib"], rows.mem_used_mib.max()),
            "energy": (1000 * report["energy_kwh"], rows.power_w.sum() / 3600),
        }
        for name, (ours, expected) in pairs.items():
            # The stand-in gives whole percent, as NVML does, and a busy machine may skip a second.
            margin = 0.3 if name in COLUMNS else 0
            assert ours == pytest.approx(expected, rel=0.01, abs=margin), (job, name)

    job, rows = next(iter(jobs.items()))
    dashboard = visit(server.url, "#/?from=-1h")
    dashboard.follow("Jobs", exact=True)
    dashboard.follow(job, exact=True)
    dashboard.follow("GPU 3")
    dashboard.drag("Power", 0.4, 0.6)
    assert dashboard.text("#resolution") == "Resolution 1 s"
    start, end = dashboard.range
    shown = rows[(rows.gpu == 3) & rows.time.between(start + 2, end - 3)]
    assert shown.power_w.max() - shown.power_w.min() > 5
    for row in (shown.loc[shown.power_w.idxmin()], shown.loc[shown.power_w.idxmax()]):
        dashboard.point("Power", int(row.time))
        shown_w = float(dashboard.legend("Power").removesuffix(" W").split()[-1])
        assert shown_w == pytest.approx(row.power_w, abs=0.06)

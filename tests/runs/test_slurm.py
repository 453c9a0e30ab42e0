"""Workers under a real Slurm, whose network reaches no server."""

import sys

from tests.processes import fastcol
from tests.slurm.cluster import Cluster

SCRIPT = """
import fastcol
run = fastcol.start_run("under-slurm", offline=True)
run.log({"loss": run.rank})
"""


def test_each_srun_is_one_run_of_its_job(server, spool, tmp_path):
    (path := tmp_path / "train.py").write_text(SCRIPT)
    with Cluster() as slurm:
        step = f"srun --overcommit --ntasks=2 {sys.executable} {path}"
        job = slurm.submit(f"{step}; {step}", "--wait", "--overcommit", "--ntasks=2")
    fastcol("sync", "--url", server.url)
    runs = server.get("runs", where=f"job={job}")["runs"]
    assert [(run["workers"], run["state"], run["metrics"]) for run in runs] == [
        (2, "finished", {"loss": 0.5})
    ] * 2

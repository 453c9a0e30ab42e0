"""Workers under a real Slurm, whose network reaches no server."""

import sys

import pytest

from tests.processes import fastcol
from tests.slurm.cluster import Cluster

pytestmark = pytest.mark.slow

SCRIPT = """
import fastcol, glob, os, sys, time
run = fastcol.start_run("under-slurm", offline=True)
run.log({"loss": run.rank})
if os.environ["SLURM_STEP_ID"] == "1":
    open(f"{sys.argv[0]}.{run.rank}", "w").close()
    if len(glob.glob(f"{sys.argv[0]}.*")) == 2:
        os.system("scancel --signal=TERM $SLURM_JOB_ID.1")
    time.sleep(20)
"""


def test_each_srun_is_one_run_of_its_job_and_sigterm_loses_nothing(server, spool, tmp_path):
    (path := tmp_path / "train.py").write_text(SCRIPT)
    with Cluster() as slurm:
        step = f"srun --overcommit --ntasks=2 {sys.executable} {path}"
        job = slurm.submit(f"{step}; {step}; true", "--wait", "--overcommit", "--ntasks=2")
    fastcol("sync", "--url", server.url)
    runs = server.get("runs", where=f"job={job}")["runs"]
    assert [(run["workers"], run["state"], run["metrics"]) for run in runs] == [
        (2, state, {"loss": 0.5}) for state in ("dead", "finished")
    ]

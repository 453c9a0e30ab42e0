"""How a program ends, and what becomes of a checkpoint when the token is refused."""

import subprocess
import sys

import pytest

import fastcol
from fastcol.cli.main import main
from tests import processes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("ending", "status", "state"),
    [
        ("sys.exit(3)", 3, "failed"),
        ("def f():\n try: 1 / 0\n except Exception: sys.exit('no')\nf()", 1, "failed"),
        ("try: sys.exit(2)\nfinally: print()", 2, "failed"),
        ("raise SystemExit(1)", 1, "failed"),
        ("raise SystemExit('no')", 1, "failed"),
        ("sys.exit(0)", 0, "finished"),
        ("raise SystemExit(0)", 0, "finished"),
        ("import os\nif not os.fork(): raise SystemExit(1)\nos.wait()", 0, "finished"),
        ("try: sys.exit(3)\nexcept SystemExit: pass", 0, "finished"),
        ("try: sys.exit(3)\nexcept SystemExit: sys.exit()", 0, "finished"),
        ("import threading\nthreading.Thread(target=sys.exit, args=[3]).start()", 0, "finished"),
    ],
)
def test_an_exit_with_a_status_fails_the_run(online, ending, status, state):
    text = f"import sys, fastcol\nprint(fastcol.start_run('exit').id)\n{ending}"
    done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    assert online.get("run", id=done.stdout.strip())["state"] == state


@pytest.mark.parametrize("offline", [False, True])
def test_a_main_that_begins_the_run_and_returns_a_status_fails_it(online, spool, offline):
    begin = f"print(fastcol.start_run('main', offline={offline}).id)"
    text = f"import sys, fastcol\ndef main():\n {begin}\n return 2\nsys.exit(main())"
    done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True, check=False)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert any(spool.rglob("*.points")) == offline
    assert main(["sync"]) == 0
    assert online.get("run", id=done.stdout.strip())["state"] == "failed"


def test_a_checkpoint_waits_while_the_token_is_refused(spool, tmp_path, monkeypatch, capsys):
    (model := tmp_path / "model.pt").write_text("weights")
    with processes.Server(data := tmp_path / "data", "--auth") as server:
        monkeypatch.setenv("FASTCOL_URL", server.url)
        monkeypatch.setenv("FASTCOL_TOKEN", f"fastcol_{'0' * 12}_{'0' * 64}")
        run = fastcol.start_run("denied", id="denied")
        assert run.log_artifact(model) is False and not run.finish()
        token = processes.fastcol("token", "create", "--role=admin", "--data", data).stdout
        monkeypatch.setenv("FASTCOL_TOKEN", token.strip())
        assert main(["sync"]) == 0 and "1 artefacts" in capsys.readouterr().out

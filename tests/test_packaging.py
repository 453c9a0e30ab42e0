"""Installs the package as a user would, outside the checkout, and runs the demo from there."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import Server
from tests.prometheus.inputs.test_remote_write import GOOD, WRITE

ROOT = Path(__file__).parents[1]

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]


def run(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """A copy of what git would hold, so that nothing built in place can help."""
    copy = tmp_path / "checkout"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


def wheel(checkout):
    run(sys.executable, "-m", "build", cwd=checkout)  # it builds the wheel from the sdist
    return next(checkout.glob("dist/*.whl"))


def git_url(checkout):
    run("git", "init", cwd=checkout)
    run("git", "add", ".", cwd=checkout)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Test", cwd=checkout)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_installed_package_runs_the_demo(package, checkout, tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    run(tmp_path / "venv/bin/pip", "install", package(checkout), cwd=tmp_path)
    shutil.rmtree(checkout)
    program = [tmp_path / "venv/bin/fastcol"]
    assert "--server" in run(*program, "agent", "--help", cwd=tmp_path)
    with Server("data", "--gpus", "8", command="demo", program=program, cwd=tmp_path) as server:
        assert server.get("query", metric="power", step="total")["series"][0]["mean"][0] > 50
        assert server.request("/api/v1/write", GOOD, WRITE)[0] == 204  # with no extra
        for path in (ROOT / "web").rglob("*"):
            if path.is_file() and path.suffix not in (".py", ".pyc") and path.name[0] != ".":
                name = path.relative_to(ROOT / "web").as_posix().removesuffix("index.html")
                assert server.request(f"/{name}") == (200, path.read_bytes())

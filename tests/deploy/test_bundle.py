"""Builds the agent's bundle, and runs it where there is nothing but glibc 2.28 and a shell."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.components import lacking, program
from tests.deploy.commands import DEPLOY
from tests.processes import Server, wait_for

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1800)]

MACHINE = platform.machine()
FOLDER = "/odd place/fastcol"


def run(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """The root of an old node with the bundle in it, and the wheel that was built."""
    micromamba, busybox = program("micromamba"), program("busybox")
    if os.geteuid():
        lacking("a root of its own needs the superuser")
    work = tmp_path_factory.mktemp("bundle")
    wheel, bundle = run(DEPLOY / "bundle/build.sh", work / "dist").splitlines()[-2:]
    sysroot = f"sysroot_linux-{MACHINE.replace('x86_', '')}=2.28"
    run(
        micromamba,
        "create",
        "-qy",
        "--override-channels",
        "-cconda-forge",
        "-p",
        work / "c",
        sysroot,
    )
    root, libraries = work / "root", next(work.glob("c/*/sysroot/lib64"))
    for name in ("bin", "lib64", "proc", "state", FOLDER[1:]):
        (root / name).mkdir(parents=True)
    (root / "lib").symlink_to("lib64")
    for path in libraries.glob("*.so.*"):
        shutil.copy(path, root / "lib64")
    shutil.copy(busybox, root / "bin")
    for name in ("sh", "dirname", "readlink"):
        (root / "bin" / name).symlink_to("busybox")
    run("tar", "-xf", bundle, "--strip-components=1", "-C", root / FOLDER[1:])
    (root / "bin/fastcol").symlink_to(f"{FOLDER}/bin/fastcol")
    return root, Path(wheel)


def inside(root, *words):
    """With the root read-only, and no environment but a wrong one."""
    script = """
        mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && mount -t proc proc "$0/proc" &&
        mount -t tmpfs state "$0/state" &&
        exec env -i PATH=/bin PYTHONHOME=/nowhere "$(command -v chroot)" "$0" "$@"
    """
    return ["unshare", "--mount", "sh", "-c", script, root, *words]


def test_the_wheel_and_the_bundle_work_on_an_old_read_only_node(node, tmp_path):
    root, wheel = node
    assert f"manylinux_2_28_{MACHINE}" in wheel.name
    assert "version 2.28" in run(*inside(root, "/lib64/libc.so.6"))

    every_module = f"""if True:
        import importlib, pkgutil, ssl, fastcol
        for folder in ("agent", "cli", "sources", "wire"):
            package = importlib.import_module(f"fastcol.{{folder}}")
            for one in pkgutil.walk_packages(package.__path__, f"{{package.__name__}}."):
                if not one.name.endswith(".pod_resources"):  # which needs gRPC
                    importlib.import_module(one.name)
        print(ssl.create_default_context().protocol.name, fastcol.__file__.startswith({FOLDER!r}))
    """
    python = f"{FOLDER}/python/bin/python3"
    assert run(*inside(root, python, "-Ic", every_module)) == "PROTOCOL_TLS_CLIENT True\n"
    assert "--resolution" in run(*inside(root, "fastcol", "completion", "bash"))
    refused = subprocess.run(inside(root, "fastcol", "server"), capture_output=True, text=True)
    assert (refused.returncode, "needs a full install" in refused.stderr) == (1, True)

    with Server(tmp_path / "data") as server:
        words = "--server", server.listen, "--host", "old", "--send-every", "300ms"
        agent = subprocess.Popen(inside(root, "fastcol", "agent", "--state", "/state", *words))
        try:
            asked = {"metric": "host_mem_total", "step": "total", "where": "host=old"}
            wait_for(lambda: any(one["mean"][0] for one in server.get("query", **asked)["series"]))
        finally:
            agent.terminate()
        assert agent.wait(30) == 0

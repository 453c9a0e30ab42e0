"""The server's child processes: how they are told apart, what they import, and how they end."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from fastcol_server.core.util.children import worker, worker_name
from tests.processes import wait_for


@contextmanager
def running(child):
    command = [sys.executable, *child.arguments]
    with subprocess.Popen(command, pass_fds=child.descriptors, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()
            os.close(*child.descriptors)


def test_a_worker_is_known_by_its_whole_name():
    with running(worker("simulated agents", time.sleep, 60)) as process:
        wait_for(lambda: worker_name(process.pid) == "simulated agents")
    assert worker_name(process.pid) is None and worker_name(os.getpid()) is None


@pytest.mark.parametrize(
    ("first", "status", "printed"),
    [("pass", -signal.SIGTERM, b""), ("children.unwind_on_sigterm()", 0, b"unwound\n")],
)
def test_sigterm_ends_a_worker_at_once_unless_it_asks_to_unwind(first, status, printed):
    program = (
        "import time\n"
        "from fastcol_server.core.util import children\n"
        f"{first}\n"
        "try: print(flush=True); time.sleep(60)\n"
        "finally: print('unwound')"
    )
    with running(worker("sleeper", exec, program, {})) as process:
        process.stdout.readline()
        process.terminate()
        assert (process.stdout.read(), process.wait()) == (printed, status)


@pytest.mark.parametrize(
    ("module", "parts", "unwanted"),
    [
        ("app.server", "services tables records", "aiohttp cramjam google.protobuf urllib3 yaml"),
        ("core.http.routes", "routes endpoints tables", "cramjam google.protobuf urllib3 yaml"),
    ],
)
def test_a_process_starts_without_the_libraries_that_it_may_never_use(module, parts, unwanted):
    program = (
        f"import sys, fastcol_server.{module}\n"
        "from fastcol_server.app.features import FEATURES\n"
        f"for part in {parts.split()}: FEATURES.load(part)\n"
        "print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert set(unwanted.split()) & set(imported) == set()

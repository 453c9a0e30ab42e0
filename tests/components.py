"""Real programs that tests run against."""

import os
import shutil
import socket

import pytest


def lacking(why):
    """Skips the test; under CI, fails it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def program(*names):
    """The path of the first of `names` that is installed."""
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        lacking(f"{names[0]} is not on PATH; .ci/run installs it")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]

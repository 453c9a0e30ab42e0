"""Runs the real commands, and waits on conditions."""

import json
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.parse
import urllib.request

from fastcol.wire.frames import Frame, FrameType

FASTCOL = [sys.executable, "-m", "fastcol"]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.05)
    return result


def fastcol(*words, check=True, program=FASTCOL, **options):
    done = subprocess.run([*program, *map(str, words)], capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


class Server:
    """`fastcol server`, `up` or `demo` on free ports, ready on return. Use it in a `with`."""

    def __init__(self, data, *options, command="server", program=FASTCOL, **popen):
        ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        words = [*program, command, "--data", data, "--min-free", "0", *ports, *options]
        self.process = subprocess.Popen(
            list(map(str, words)), stdout=subprocess.PIPE, text=True, **popen
        )
        banner = "".join(self.process.stdout.readline() for _ in range(3))
        assert "Dashboard" in banner, "the server did not start"
        self.banner, self.data = banner, data
        self.listen = re.search(r"Agents: +(\S+)", banner)[1]
        self.address = ("127.0.0.1", int(self.listen.rpartition(":")[2]))
        self.url = re.search(r"https?://\S+", banner)[0]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.stdout.close()
        return self.process.wait(60)

    def request(self, path, data=None, headers=None):
        """The status and the body."""
        try:
            with _DIRECT.open(
                urllib.request.Request(self.url + path, data, headers or {})
            ) as reply:
                return reply.status, reply.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def get(self, name, /, **parameters):
        """Write `start` and `end` for from and to."""
        renamed = {{"start": "from", "end": "to"}.get(k, k): v for k, v in parameters.items()}
        status, body = self.request(f"/api/v1/{name}?{urllib.parse.urlencode(renamed, True)}")
        assert status == 200, body
        return json.loads(body)

    def send(self, batch):
        frame = Frame(FrameType.BATCH, 0, batch.encode()).encode()
        status, body = self.request(
            "/api/v1/batches", frame, {"Content-Type": "application/x-fastcol"}
        )
        assert status == 200, body
        return json.loads(body)


def patched(*statements):
    """The program, with a limit or a timer changed in its main process."""
    lines = ["from fastcol import limits", *statements, "from fastcol.cli.main import main"]
    return [sys.executable, "-c", "\n".join([*lines, "raise SystemExit(main())"])]

"""The real Prometheus, promtool and VictoriaMetrics, and a mock receiver, on loopback."""

import http.server
import json
import re
import subprocess
import threading
import urllib.parse
import urllib.request
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.components import free_port, program
from tests.processes import wait_for

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# What dcgm-exporter's own spelling causes.
_DCGM_COMPLAINTS = (
    r"DCGM_FI_\w+ counter metrics should have \"_total\" suffix",
    r"DCGM_FI_\w+ metric name should not include type 'counter'",
    r"\w+ label names should be written in 'snake_case' not 'camelCase'",
)


def fetch(url):
    with _DIRECT.open(url, timeout=30) as reply:
        return reply.read().decode()


def parsed(page):
    """Each name's samples, as labels and value. No series may come twice."""
    found = {}
    untyped = re.sub(r"(?m)^# TYPE .*\n", "", page)  # or the parser renames DCGM's counters
    for family in text_string_to_metric_families(untyped):
        for sample in family.samples:
            assert sample.labels not in [labels for labels, _ in found.get(sample.name, ())]
            found.setdefault(sample.name, []).append((sample.labels, sample.value))
    return found


def complaints(page):
    command = [program("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=page, capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr  # 3 is for style alone
    names = set(re.findall(r"[{,]([a-z]+[A-Z]\w*)=", page))
    assert names <= {"modelName"}
    lines = (done.stdout + done.stderr).splitlines()
    return [line for line in lines if not re.fullmatch("|".join(_DCGM_COMPLAINTS), line)]


@contextmanager
def mock(*replies, tls=None):
    """Gives its address, and the headers and body of each request."""
    seen, waiting = [], list(replies)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            status, *headers = waiting.pop(0) if waiting else (204,)
            if status:
                self.send_response(status)
                for header in headers:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(b"why\x1b\n" * (status >= 300))

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/push", seen
        server.shutdown()


class _Program:
    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.url, self._process = f"http://{self.address}", None
        folder.mkdir()

    def __enter__(self):
        with open(self.folder / "log", "a") as log:
            self._process = subprocess.Popen(self._command(), stdout=log, stderr=log)
        wait_for(self._is_ready, 90)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait(60)

    def _is_ready(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        try:
            return fetch(self.url + self.READY)
        except OSError:
            return False


class Prometheus(_Program):
    READY = "/-/ready"

    def __init__(self, folder, *scrape_configs):
        super().__init__(folder)
        config = {"global": {"scrape_interval": "2s"}, "scrape_configs": scrape_configs}
        (folder / "config.yml").write_text(json.dumps(config))

    def _command(self):
        return [
            program("prometheus"),
            f"--config.file={self.folder}/config.yml",
            f"--storage.tsdb.path={self.folder}/data",
            f"--web.listen-address={self.address}",
            "--web.enable-remote-write-receiver",
        ]

    def ask(self, query, **parameters):
        asked = urllib.parse.urlencode({"query": query, **parameters})
        return json.loads(fetch(f"{self.url}/api/v1/query?{asked}"))["data"]["result"]

    def values(self, query, **parameters):
        return sorted(float(one["value"][1]) for one in self.ask(query, **parameters))


class Victoria(_Program):
    READY = "/health"

    def _command(self):
        return [
            program("victoria-metrics"),
            f"-storageDataPath={self.folder}/data",
            f"-httpListenAddr={self.address}",
        ]

    def stored(self, selector):
        """Each series' labels and samples, as stored: with repeats, but not its stale marks."""
        fetch(f"{self.url}/internal/force_flush")
        lines = fetch(f"{self.url}/api/v1/export?{urllib.parse.urlencode({'match[]': selector})}")
        found = []
        for one in map(json.loads, lines.splitlines()):
            pairs = zip(one["timestamps"], one["values"], strict=True)
            found.append(
                (one["metric"], [(t / 1000, v) for t, v in pairs if v is not None and v == v])
            )
        return found

"""Questions to the real Prometheus, promtool and VictoriaMetrics, and a mock receiver."""

import http.server
import json
import re
import subprocess
import threading
import urllib.parse
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from tests.components import program
from tests.prometheus.inputs.programs import call

# What dcgm-exporter's own spelling causes.
_DCGM_COMPLAINTS = (
    r"DCGM_FI_\w+ counter metrics should have \"_total\" suffix",
    r"DCGM_FI_\w+ metric name should not include type 'counter'",
    r"\w+ label names should be written in 'snake_case' not 'camelCase'",
)


def fetch(url):
    return call(url).decode()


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


def values(prometheus, query, **parameters):
    asked = urllib.parse.urlencode({"query": query, **parameters})
    found = json.loads(fetch(f"{prometheus}/api/v1/query?{asked}"))["data"]["result"]
    return sorted(float(one["value"][1]) for one in found)


def stored(victoria, selector):
    """Each series' labels and samples, as stored: with repeats, but not its stale marks."""
    fetch(f"{victoria}/internal/force_flush")
    lines = fetch(f"{victoria}/api/v1/export?{urllib.parse.urlencode({'match[]': selector})}")
    found = []
    for one in map(json.loads, lines.splitlines()):
        pairs = zip(one["timestamps"], one["values"], strict=True)
        found.append((one["metric"], [(t / 1000, v) for t, v in pairs if v is not None and v == v]))
    return found

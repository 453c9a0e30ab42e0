"""Where alerts are delivered in tests: a webhook's receiver, and the real Alertmanager."""

import json
import re
import subprocess
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.components import free_port, program
from tests.processes import wait_for

SHIPPED = Path(__file__).parents[2] / "deploy" / "alertmanager.yml"


class Receiver:
    """It gives the `statuses` first, and then takes everything. Use it in a `with`."""

    def __init__(self, *statuses):
        self.statuses, self.taken, self.requests = list(statuses), [], []
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = receiver.statuses.pop(0) if receiver.statuses else 200
                receiver.requests.append((self.path, self.headers))
                if status == 200:
                    receiver.taken.append(body)
                self.send_response(status)
                self.send_header("Location", "/moved")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def pages(self):
        """Name and status of each alert that Alertmanager has passed on."""
        alerts = (alert for body in self.taken for alert in body["alerts"])
        return [(alert["labels"]["alertname"], alert["status"]) for alert in alerts]


def _shortened(setting):
    return f"{setting[0].partition(':')[0]}: 500ms"


class RealAlertmanager:
    """With the shipped configuration, shorter waits, and its pager at `pager`."""

    def __init__(self, folder, pager, down_after="2m"):
        self._program, self._folder = program("prometheus-alertmanager", "alertmanager"), folder
        self.address = f"127.0.0.1:{free_port()}"
        self.url, self._process = f"http://{self.address}", None
        config = re.sub(r"(group_wait: 30s|group_interval: 1m)", _shortened, SHIPPED.read_text())
        config = config.replace("group_wait: 2m", f"group_wait: {down_after}")
        (folder / "am.yml").write_text(f"{config}    webhook_configs: [{{url: '{pager.url}'}}]\n")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.wait()

    def start(self):
        words = [f"--config.file={self._folder}/am.yml", f"--storage.path={self._folder}/am"]
        words += [f"--web.listen-address={self.address}", "--cluster.listen-address="]
        self._process = subprocess.Popen([self._program, *words, "--log.level=warn"])
        wait_for(lambda: self.alerts() is not None)

    def alerts(self):
        """Those that it holds as firing, by name."""
        try:
            return {alert["labels"]["alertname"]: alert for alert in self.all_alerts()}
        except OSError:
            return None

    def all_alerts(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.url}/api/v2/alerts") as reply:
            return json.load(reply)

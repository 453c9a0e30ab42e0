"""The real Prometheus, vmagent and VictoriaMetrics, on loopback."""

import json
import subprocess
import urllib.request
from contextlib import contextmanager

from tests.components import free_port, program
from tests.processes import wait_for

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def call(url, data=None, headers=None):
    with _DIRECT.open(urllib.request.Request(url, data, headers or {}), timeout=60) as reply:
        return reply.read()


def scrape_config(target):
    job = {"job_name": "dcgm", "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    return {"scrape_configs": [job]}


@contextmanager
def _running(folder, name, options, flag, ready, port=None):
    """One that is given a port will be started again, and so is stopped in good order."""
    address = f"127.0.0.1:{port or free_port()}"
    command = [program(name), f"{flag}={address}", *options]
    with open(folder / f"{name}.log", "w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def is_ready():
        assert process.poll() is None, (folder / f"{name}.log").read_text()
        try:
            return call(f"http://{address}{ready}") is not None
        except OSError:
            return False

    try:
        wait_for(is_ready, 60)
        yield f"http://{address}"
    finally:
        (process.terminate if port else process.kill)()
        process.wait()


def prometheus(folder, config, *options):
    (folder / "prometheus.yml").write_text(json.dumps(config))
    own = ["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus", *options]
    own += ["--scrape.discovery-reload-interval=100ms", "--web.enable-remote-write-receiver"]
    return _running(folder, "prometheus", own, "--web.listen-address", "/-/ready")


def vmagent(folder, config, *options):
    (folder / "vmagent.yml").write_text(json.dumps(config))
    own = ["-promscrape.config=vmagent.yml", "-remoteWrite.tmpDataPath=vmagent", *options]
    return _running(folder, "vmagent", own, "-httpListenAddr", "/health")


def victoria_metrics(folder, port=None):
    own = ["-storageDataPath=victoria", "-retentionPeriod=1y"]
    return _running(folder, "victoria-metrics", own, "-httpListenAddr", "/health", port)

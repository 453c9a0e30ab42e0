"""VictoriaMetrics, Prometheus and ClickHouse, each set up in its favour."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

import cramjam
import numpy as np

from bench.servers import Http, cpu_seconds, file_bytes, forget_pages
from tests.processes import wait_for

_REMOTE_WRITE = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}
# A Sample message within its series. Milliseconds from 1971 to 2109 take six bytes as a varint.
_SAMPLE = np.dtype([("head", "S3"), ("value", "<f8"), ("tag", "u1"), ("time", "u1", 6)])


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def _field(number, data):
    return bytes([number << 3 | 2]) + varint(len(data)) + data


def series_head(metric, labels):
    pairs = sorted({"__name__": metric, **labels}.items())
    return b"".join(_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in pairs)


def remote_write(*groups):
    """A request's body. A group is series' heads, their times, and values by series and time."""
    return bytes(cramjam.snappy.compress_raw(b"".join(_series(*group) for group in groups)))


def _series(heads, times, values):
    samples = np.empty(values.shape, _SAMPLE)
    samples["head"], samples["value"], samples["tag"] = b"\x12\x10\x09", values, 0x10
    sevens = np.asarray(times)[:, None] * 1000 >> np.arange(0, 42, 7) & 127
    samples["time"] = sevens | [128] * 5 + [0]
    rows = zip(heads, samples, strict=True)
    return b"".join(_field(1, head + row.tobytes()) for head, row in rows)


class _RemoteWritePeer:
    """A subclass has `name`, `program` and `options`."""

    @classmethod
    def missing(cls):
        if not shutil.which(cls.program):
            return f"put `{cls.program}` on PATH, from Debian's package of that name or its makers"
        return None

    def __init__(self, folder):
        self.folder = Path(folder) / self.program
        self.folder.mkdir(parents=True)
        self._start()

    def restart(self):
        """With none of its files in the page cache."""
        self._process.terminate()
        self._process.wait()
        forget_pages(self.folder)
        self._start()

    def _start(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with open(self.folder / "log", "w") as log:
            command = [self.program, *self.options(f"127.0.0.1:{port}")]
            self._process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        self.http, self.pid = Http(port), self._process.pid
        wait_for(self._is_ready, 600)

    def _is_ready(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"{self.name} has ended:\n{(self.folder / 'log').read_text()}")
        try:
            return self.http("/-/ready") is not None
        except (OSError, RuntimeError):
            return False

    def cpu_seconds(self):
        return cpu_seconds(self._process.pid)

    def write(self, body):
        self.http("/api/v1/write", body, _REMOTE_WRITE)

    def _gauge(self, prefix):
        lines = self.http("/metrics").decode().splitlines()
        return sum(int(float(line.split()[-1])) for line in lines if line.startswith(prefix))

    def flush(self):
        pass

    def compact(self):
        pass

    def close(self):
        self._process.kill()
        self._process.wait()


class VictoriaMetrics(_RemoteWritePeer):
    name, program = "VictoriaMetrics", "victoria-metrics"

    def options(self, address):
        return [
            f"-httpListenAddr={address}",
            "-storageDataPath=data",
            "-retentionPeriod=100y",
            "-search.latencyOffset=0s",
        ]

    def flush(self):
        self.http("/internal/force_flush")

    def compact(self):
        self.flush()
        self.http("/internal/force_merge")
        time.sleep(1)  # it starts in the background
        wait_for(lambda: not self._gauge("vm_active_force_merges"), 600)

    def chunk_bytes(self):
        """Values, times and block headers; not the index of labels."""
        self.compact()
        return self._gauge('vm_data_size_bytes{type="storage/')


class _Discard(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204 if self.headers["Content-Encoding"] == "zstd" else 400)
        self.end_headers()

    def log_message(self, *_):
        pass


class Vmagent(_RemoteWritePeer):
    """It passes requests on in VictoriaMetrics's own protocol, which compresses with zstd."""

    name = program = "vmagent"

    @classmethod
    def missing(cls):
        if advice := super().missing():
            return advice
        usage = subprocess.run([cls.program, "--help"], capture_output=True, text=True)
        return None if "forceVMProto" in usage.stdout + usage.stderr else "it must be 1.88 or later"

    def __init__(self, folder):
        self._receiver = ThreadingHTTPServer(("127.0.0.1", 0), _Discard)
        threading.Thread(target=self._receiver.serve_forever, daemon=True).start()
        super().__init__(folder)

    def options(self, address):
        url = f"http://127.0.0.1:{self._receiver.server_port}/"
        return [
            f"-httpListenAddr={address}",
            f"-remoteWrite.url={url}",
            "-remoteWrite.forceVMProto",
        ]

    def bytes_a_sample(self, bodies):
        for body in bodies:
            self.write(body)
        time.sleep(4)  # it flushes each second, and caches its counts for as long
        made = self._gauge("vmagent_remotewrite_block_size_bytes_sum")
        wait_for(lambda: self._gauge("vmagent_remotewrite_bytes_sent_total") == made)
        return made / self._gauge('vmagent_rows_inserted_total{type="promremotewrite"}')

    def close(self):
        super().close()
        self._receiver.shutdown()


class Prometheus(_RemoteWritePeer):
    name, program = "Prometheus", "prometheus"

    def options(self, address):
        (self.folder / "prometheus.yml").write_text("{}\n")
        return [
            f"--web.listen-address={address}",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.enable-remote-write-receiver",
            "--web.enable-admin-api",
            # All stays in its head: it takes the past in any order, and spends nothing on blocks.
            "--storage.tsdb.retention.time=100y",
            "--storage.tsdb.min-block-duration=50y",
            "--storage.tsdb.max-block-duration=50y",
        ]

    def chunk_bytes(self):
        self.http("/api/v1/admin/tsdb/snapshot", b"")
        return file_bytes(self.folder / "data/snapshots", "0000*")


class ClickHouse:
    """In this process, so that it pays nothing for a network."""

    name, pid = "ClickHouse", None

    @staticmethod
    def missing():
        return None if find_spec("chdb") else "pip install chdb"

    def __init__(self, folder):
        from chdb.session import Session

        self.folder = Path(folder) / "clickhouse"
        self.folder.mkdir(parents=True)
        self._session = Session(str(self.folder / "data"))
        self._files = 0

    def restart(self):
        """With none of its files in the page cache. Its code stays loaded, in its favour."""
        self._session.close()
        forget_pages(self.folder / "data")
        self._session = type(self._session)(str(self.folder / "data"))
        self.sql("SELECT count() FROM system.parts")  # which waits until its tables are loaded
        self.sql("SYSTEM DROP MARK CACHE")

    def sql(self, text, form="JSONCompactColumns"):
        return self._session.query(text, form).bytes()

    def columns(self, text):
        return json.loads(self.sql(f"{text} SETTINGS output_format_json_quote_64bit_integers = 0"))

    def stage(self, columns):
        """Write unsigned arrays to a file in the Native format, the cheapest for it to read."""
        self._files += 1
        path = self.folder / f"{self._files}.native"
        with open(path, "wb") as file:
            file.write(varint(len(columns)) + varint(len(next(iter(columns.values())))))
            for name, values in columns.items():
                for text in (name, type_of(values)):
                    file.write(varint(len(text)) + text.encode())
                file.write(values.tobytes())
        return path

    def insert(self, table, path):
        self.sql(f"INSERT INTO {table} FROM INFILE '{path}' FORMAT Native")

    def cpu_seconds(self):
        return sum(os.times()[:2])

    def wait_for_merges(self):
        wait_for(lambda: self.columns("SELECT count() FROM system.merges") == [[0]], 600)

    def close(self):
        self._session.close()


def type_of(values):
    return f"UInt{8 * values.itemsize}"


def narrowest(values):
    return values.astype(np.min_scalar_type(int(values.max())))


def installed(report):
    """The peers that can run here. Each of the others gets a note."""
    peers = []
    for peer in (VictoriaMetrics, Prometheus, ClickHouse):
        if advice := peer.missing():
            report.note(f"{peer.name} is skipped: {advice}")
        else:
            peers.append(peer)
    return peers

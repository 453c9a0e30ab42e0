"""ClickHouse for tests, on loopback: the current engine through chdb, and real servers.

    with Chdb(folder) as house:       # or Cluster(folder): two shards of clickhouse-server
        url = house.fresh_url()       # a database of its own; `house.url` is one such
        house.stop(); house.start()   # the data and the ports stay; a Cluster takes a shard too

`shared(kind)` gives one that tests have in common. Run as a module, this is the HTTP front that
makes chdb stand in for a server.
"""

import atexit
import functools
import importlib.util
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.components import free_port, lacking, program
from tests.processes import wait_for

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class _Servers:
    """`ports` are those of HTTP, and `processes` are by place in that list."""

    options = ""

    def __init__(self, folder, count):
        self.folder, self.processes = Path(folder), {}
        self.folder.mkdir(parents=True, exist_ok=True)
        self.ports = [free_port() for _ in range(count)]
        self._names = itertools.count()
        self.url = self.fresh_url()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def fresh_url(self):
        hosts = ",".join(f"127.0.0.1:{port}" for port in self.ports)
        return f"http://{hosts}/fastcol{next(self._names)}{self.options}"

    def drop(self, url):
        for shard in self.processes:
            self.sql(f"DROP DATABASE IF EXISTS {urlsplit(url).path[1:]}", shard)

    def sql(self, statement, shard=0):
        return self.run(statement, shard=shard).decode().strip()

    def run(self, statement, rows=None, shard=0):
        """In bytes. `rows` are those of an INSERT."""
        query = "" if rows is None else f"?{urlencode({'query': statement})}"
        address = f"http://127.0.0.1:{self.ports[shard]}/{query}"
        try:
            with _DIRECT.open(address, statement.encode() if rows is None else rows) as got:
                return got.read()
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from None

    def start(self, shard=None):
        """All that are stopped, or one; ready on return."""
        shards = set(range(len(self.ports)) if shard is None else [shard]) - set(self.processes)
        for one in shards:
            with (self.folder / f"{one}.log").open("a") as log:
                self.processes[one] = subprocess.Popen(
                    self._command(one), stdout=log, stderr=log, cwd=Path(__file__).parent.parent
                )
        for one in shards:
            wait_for(lambda one=one: self._answers(one), 90)

    def stop(self, shard=None, number=signal.SIGKILL):
        for one in list(self.processes) if shard is None else [shard]:
            process = self.processes.pop(one)
            process.send_signal(number)
            process.wait(60)

    def _answers(self, shard):
        log = self.folder / f"{shard}.log"
        assert self.processes[shard].poll() is None, log.read_text()[-2000:]
        try:
            return self.sql("SELECT 1", shard) == "1"
        except OSError:
            return False


class Chdb(_Servers):
    def __init__(self, folder):
        if not importlib.util.find_spec("chdb"):
            lacking("chdb is not installed; it is in the extra `dev`")
        super().__init__(folder, 1)
        self.start()

    def _command(self, shard):
        return [sys.executable, "-m", "tests.clickhouse", str(self.folder), str(self.ports[0])]


class Cluster(_Servers):
    """Servers in order of shard, then replica. Replicas need `keeper`: a ZooKeeper's port, or a
    list with one for each server."""

    options = "?cluster=fleet"

    def __init__(self, folder, shards=2, replicas=1, keeper=None):
        self._program = program("clickhouse-server", "/usr/sbin/clickhouse-server")
        super().__init__(folder, shards * replicas)
        native = [free_port() for _ in self.ports]
        nodes = [f"<replica><host>127.0.0.1</host><port>{n}</port></replica>" for n in native]
        layout = "".join(
            "<shard><internal_replication>true</internal_replication>"
            f"{''.join(nodes[first : first + replicas])}</shard>"
            for first in range(0, len(nodes), replicas)
        )
        (self.folder / "users.xml").write_text(_USERS)
        for one, port in enumerate(self.ports):
            own = keeper[one] if isinstance(keeper, list) else keeper
            more = _KEEPER.format(own, free_port(), one // replicas, one) if keeper else ""
            config = _CONFIG.format(self.folder, one, port, native[one], layout, more)
            (self.folder / f"{one}.xml").write_text(config)
        self.start()

    def _command(self, shard):
        return [self._program, f"--config-file={self.folder}/{shard}.xml"]


@functools.cache
def shared(kind):
    """The "chdb" or the "cluster" that lasts for this process. Leave it running."""
    folder = tempfile.mkdtemp(prefix="fastcol-clickhouse-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    house = {"chdb": Chdb, "cluster": Cluster}[kind](folder)
    atexit.register(house.stop)
    return house


_CONFIG = """<yandex>
<logger><level>warning</level><console>1</console></logger><listen_host>127.0.0.1</listen_host>
<path>{0}/{1}/</path><tmp_path>{0}/{1}/tmp/</tmp_path><users_config>{0}/users.xml</users_config>
<http_port>{2}</http_port><tcp_port>{3}</tcp_port><mark_cache_size>268435456</mark_cache_size>
<timezone>UTC</timezone><remote_servers><fleet>{4}</fleet></remote_servers>{5}
</yandex>"""
_KEEPER = """<zookeeper><node><host>127.0.0.1</host><port>{0}</port></node></zookeeper>
<interserver_http_host>127.0.0.1</interserver_http_host>
<interserver_http_port>{1}</interserver_http_port>
<macros><shard>{2}</shard><replica>{3}</replica></macros>
<distributed_ddl><path>/clickhouse/ddl</path></distributed_ddl>"""
_ACCESS = "<networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>"
_USERS = f"""<yandex>
<profiles><default/></profiles><quotas><default/></quotas>
<users><default><password/>{_ACCESS}</default>
<guarded><password>s3cret/@</password>{_ACCESS}</guarded></users>
</yandex>"""


def _serve(folder, port):
    from chdb import session

    engine, lock, applied = session.Session(f"{folder}/data"), threading.Lock(), {}
    rows = Path(folder, "rows")

    def run(options, body):
        sql = options.pop("query", None)
        for name in ("wait_end_of_query", "buffer_size"):  # these are HTTP's own
            options.pop(name, None)
        for name, value in options.items() - applied.items():
            engine.query(f"SET {name} = '{value}'")
            applied[name] = value
        if sql is None:
            return engine.query(body.decode(), "TSV").bytes()
        rows.write_bytes(body)  # chdb takes a statement as text
        return engine.query(sql.replace(" FORMAT ", f" FROM INFILE '{rows}' FORMAT ")).bytes()

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                with lock:
                    status, answer = 200, run(dict(parse_qsl(urlsplit(self.path).query)), body)
            except RuntimeError as error:
                status, answer = 500, str(error).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    def leave_with(parent):
        while os.getppid() == parent:
            threading.Event().wait(1)
        os._exit(0)

    threading.Thread(target=leave_with, args=[os.getppid()], daemon=True).start()
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))

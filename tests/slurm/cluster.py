"""A real one-node Slurm with stand-in device files as its GPUs.

It runs in a network namespace of its own, which has loopback and nothing else. Its configuration
and state are in a temporary folder. Outside that it makes only the control groups `slurm_NODE`,
and removes them. It needs root.

    with Cluster(accounting=True) as slurm:
        job = slurm.submit("sleep 1", "--gres=gpu:2")
        slurm.wait_until_gone(job)
        subprocess.run(["sacct"], env=slurm.environ)
"""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.processes import wait_for

HOOKS = Path(__file__).parents[2] / "deploy" / "slurm"
PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
CLIENTS = ("sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue")
CGROUPS = Path("/sys/fs/cgroup")
# A second address, since getaddrinfo takes a host with 127.0.0.1 alone to have no IPv4.
NETWORK = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && echo && exec cat"


def require(*programs):
    """Skips the test where Slurm cannot run; under CI, fails it."""
    needed = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "nsenter", *programs)
    problem = None
    if missing := [name for name in needed if not shutil.which(name, path=PATH)]:
        problem = f"{', '.join(missing)} not found: .ci/run lists the packages"
    elif subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        problem = "a real Slurm needs root, to make a network namespace"
    if problem:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


class Cluster:
    """Cluster `test` with partition `gpu`. `accounting` adds slurmdbd and MariaDB, for sacct.

    `gres` has the lines of gres.conf, where {dev} and {node} are filled in, and `node_gres` the
    node's Gres= in slurm.conf. `settings` are more lines for slurm.conf. `nodes` over 1 are
    more slurmds on this host, with the same files.
    """

    def __init__(self, gpus=4, accounting=False, gres=(), node_gres=None, settings=(), nodes=1):
        require(*(("slurmdbd", "mariadbd") if accounting else ()))
        self.node = f"n{secrets.token_hex(3)}"
        self.nodes = [self.node, *(f"{self.node}x{number}" for number in range(1, nodes))]
        self.gpus, self.accounting = gpus, accounting
        self._gres = gres or [f"Name=gpu File={{dev}}/nvidia[0-{gpus - 1}]"]
        self._node_gres, self._settings = node_gres or f"gpu:{gpus}", settings
        # Slurm's v2 plugin needs systemd, so control groups are used on v1 hosts only.
        self.has_cgroups = os.access(CGROUPS / "freezer", os.W_OK)
        self._daemons = []

    def __enter__(self):
        # Not tmp_path: socket paths must be short, and jobs run as other users.
        self.folder = Path(tempfile.mkdtemp(prefix="slurm-"))
        self.hooks = self.folder / "hooks"  # where the shipped prolog and epilog write
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with contextlib.suppress(AssertionError, OSError):
            self.run("scancel", "--partition=gpu", timeout=5)
            wait_for(lambda: not self.run("squeue", "--noheader"), 10)
        for daemon in reversed(self._daemons):
            os.killpg(daemon.pid, signal.SIGKILL)
            daemon.communicate()
        for top in CGROUPS.glob(f"*/slurm_{self.node}*"):
            for group, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(group)
        for log in sorted(self.folder.glob("*.log")):
            print(f"{log.name}:", *log.read_text().splitlines()[-8:], sep="\n  ")
        shutil.rmtree(self.folder)

    @property
    def environ(self):
        """The environment in which Slurm's commands reach this cluster."""
        own = {name: text for name, text in os.environ.items() if not name.startswith("SLURM")}
        paths = {"PATH": f"{self.folder}/bin:{PATH}", "SLURM_CONF": f"{self.folder}/slurm.conf"}
        return own | paths

    def run(self, *words, timeout=30):
        try:
            options = {"env": self.environ, "cwd": self.folder, "timeout": timeout}
            done = subprocess.run(words, capture_output=True, text=True, **options)
        except subprocess.TimeoutExpired as error:
            raise AssertionError(str(error)) from None
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, script, *options):
        """Returns the job's id."""
        return self.run("sbatch", "--parsable", "--output=/dev/null", *options, "--wrap", script)

    def wait_until_gone(self, job):
        wait_for(lambda: job not in self.run("squeue", "--noheader", "--format=%F").split())

    def stop_slurmdbd(self):
        (daemon,) = (each for each in self._daemons if "slurmdbd" in each.args)
        self._daemons.remove(daemon)
        os.killpg(daemon.pid, signal.SIGKILL)
        daemon.communicate()

    def _start(self):
        folder = self.folder
        folder.chmod(0o755)
        self._spawn("network", "unshare", "--net", "sh", "-c", NETWORK).stdout.readline()
        self._write_files()
        self._serve(
            *("munged", "--foreground", "--force", f"--key-file={folder}/munge.key"),
            *(f"--{name}={folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file")),
        )
        wait_for((folder / "munge.socket").exists)
        if self.accounting:
            self._start_accounting()
        self._serve("slurmctld", "-D")
        self._wait_for_port(6817)
        for node in self.nodes:
            self._serve("slurmd", "-D", "-N", node)
        wait_for(lambda: self.run("sinfo", "--noheader", "--format=%T") == "idle")

    def _start_accounting(self):
        options = ["--no-defaults", f"--datadir={self.folder}/db", "--user=root"]
        options += ["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=0"]
        options += [f"--socket={self.folder}/db.socket", f"--tmpdir={self.folder}"]
        self._serve("mariadbd", *options, "--skip-grant-tables", "--bind-address=127.0.0.1")
        self._wait_for_port(3306)
        self._serve("slurmdbd", "-D")
        self._wait_for_port(6819)

    def _wait_for_port(self, port):
        sockets = Path(f"/proc/{self._daemons[0].pid}/net/tcp")
        wait_for(lambda: f":{port:04X} 00000000:0000 0A" in sockets.read_text())

    def _enter_network(self):
        return ["nsenter", f"--net=/proc/{self._daemons[0].pid}/ns/net"]

    def _serve(self, *words):
        self._spawn(words[0], *self._enter_network(), *words)

    def _spawn(self, name, *words):
        with open(self.folder / f"{name}.log", "a") as log:
            streams = {"stdin": subprocess.PIPE, "stderr": log}
            streams["stdout"] = log if self._daemons else subprocess.PIPE
            daemon = subprocess.Popen(words, env=self.environ, start_new_session=True, **streams)
        self._daemons.append(daemon)
        return daemon

    def _write_files(self):
        folder = self.folder
        for name in ("bin", "db", "dev", "spool", "state"):
            (folder / name).mkdir()
        for minor in range(self.gpus):
            (folder / "dev" / f"nvidia{minor}").symlink_to("/dev/null")  # Slurm wants a device
        self._write("munge.key", secrets.token_hex(64), mode=0o600)
        enter = " ".join(self._enter_network())
        for name in CLIENTS:
            real = shutil.which(name, path=PATH)
            self._write(f"bin/{name}", "#!/bin/sh", f'exec {enter} {real} "$@"', mode=0o755)
        for name in ("prolog", "epilog"):
            line = f"FASTCOL_HOOKS={self.hooks} exec {HOOKS}/{name}.sh"
            self._write(name, "#!/bin/sh", line, mode=0o755)
        gres = (line.format(dev=folder / "dev", node=self.node) for line in self._gres)
        self._write("gres.conf", *gres)
        # No memory controller: jobs stay under whatever limit the tests run with.
        self._write("cgroup.conf", "CgroupPlugin=cgroup/v1")
        self._write("plugstack.conf")
        shared = ["SlurmUser=root", "AuthType=auth/munge", f"AuthInfo=socket={folder}/munge.socket"]
        self._write(
            "slurmdbd.conf",
            *shared,
            f"PidFile={folder}/slurmdbd.pid",
            "DbdHost=localhost",
            "StorageType=accounting_storage/mysql",
            "StorageHost=127.0.0.1",
            "StorageUser=root",
            mode=0o600,
        )
        accounting = [
            "AccountingStorageType=accounting_storage/slurmdbd",
            "AccountingStorageHost=127.0.0.1",
            f"AccountingStoragePass={folder}/munge.socket",
            "AccountingStorageTRES=gres/gpu",
        ]
        self._write(
            "slurm.conf",
            *shared,
            *(accounting if self.accounting else ()),
            "ClusterName=test",
            "SlurmctldHost=localhost(127.0.0.1)",
            f"StateSaveLocation={folder}/state",
            f"SlurmdSpoolDir={folder}/spool/%n",
            f"SlurmctldPidFile={folder}/slurmctld.pid",
            f"SlurmdPidFile={folder}/%n.pid",
            f"Prolog={folder}/prolog",
            f"Epilog={folder}/epilog",
            f"ProctrackType=proctrack/{'cgroup' if self.has_cgroups else 'linuxproc'}",
            "SelectType=select/cons_tres",
            "SelectTypeParameters=CR_CPU",
            "SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1",
            "SlurmdParameters=config_overrides",
            "MailProg=/bin/true",
            "GresTypes=gpu",
            *self._settings,
            f"NodeName=DEFAULT CPUs=16 Gres={self._node_gres}",
            *(
                f"NodeName={node} NodeAddr=127.0.0.1 Port={6820 + at}"
                for at, node in enumerate(self.nodes)
            ),
            "PartitionName=gpu Nodes=ALL Default=YES",
        )

    def _write(self, name, *lines, mode=0o644):
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        (self.folder / name).chmod(mode)

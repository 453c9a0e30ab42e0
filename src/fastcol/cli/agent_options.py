"""Options that the agent shares with detach, attach and doctor."""

import argparse
import os
import re
import socket

from fastcol import limits
from fastcol.agent import signals
from fastcol.agent.hostname import UNNAMED
from fastcol.cli import values
from fastcol.cli.options import BOOLEANS
from fastcol.errors import BadInput
from fastcol.sources.jobs import discovery, kubelet
from fastcol.sources.jobs.devices import INDEX, MINOR
from fastcol.sources.logs.watch import FABRIC_MANAGER_LOG, KERNEL_LOG

DCGM_ADDRESS = "127.0.0.1:9400"


def add_host(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", metavar="NAME", help="this host's name (default: the system's host name)"
    )


def host(args: argparse.Namespace) -> str:
    name: str = (socket.gethostname() or UNNAMED) if args.host is None else args.host
    if not (0 < len(name) <= limits.NAME_CHARS and name.isprintable()):
        raise BadInput(f"--host needs 1 to {limits.NAME_CHARS} printable characters, not {name!r}")
    return name


def add_state(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state",
        metavar="DIR",
        help="the agent's folder for its spool and locks (default: /var/lib/fastcol/agent if "
        "that can be written, else one under ~/.local/state/fastcol)",
    )


def add_sending(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--resolution",
        choices=("1s", "30s"),
        default="1s",
        help="30s samples as often, but sends only rollups (default: %(default)s)",
    )
    parser.add_argument(
        "--label",
        metavar="NAME=VALUE",
        type=values.label,
        action="append",
        default=[],
        help="a label for this host and its GPUs, such as cluster=north; may be repeated",
    )


def add_timeout(parser: argparse.ArgumentParser, default_s: int, purpose: str) -> None:
    parser.add_argument(
        "--timeout",
        metavar="DURATION",
        type=values.seconds_between("100ms", "1h"),
        default=f"{default_s}s",
        help=f"how long to wait {purpose} (default: %(default)s)",
    )


def add_sources(parser: argparse.ArgumentParser) -> None:
    text = "the driver's library, by name or path (default: %(default)s)"
    parser.add_argument("--nvml", metavar="FILE", default="libnvidia-ml.so.1", help=text)
    text = (
        "take SM activity and PCIe rates from this host's dcgm-exporter, for GPUs before Hopper "
        f"(with no address: {DCGM_ADDRESS}); DCGM's profiling locks Nsight out there"
    )
    parser.add_argument("--dcgm", nargs="?", const=DCGM_ADDRESS, metavar="ADDRESS", help=text)
    add = parser.add_argument_group("finding the jobs").add_argument
    add("--hooks", metavar="DIR", help=f"where the prolog writes (default: {discovery.HOOKS})")
    add(
        "--job-map",
        metavar="DIR",
        action="append",
        default=[],
        help="a folder of dcgm-exporter's or Jobstats's mapping files; may be repeated "
        f"(default: {discovery.JOBSTATS})",
    )
    add(
        "--slurm-gpus",
        choices=(INDEX, MINOR),
        help="what the numbers in SLURM_JOB_GPUS are (default: as gres.conf implies)",
    )
    add(
        "--slurm-namespace",
        metavar="NAME",
        action="append",
        default=[],
        help="a Kubernetes namespace whose pods run slurmd, so that their Slurm jobs are "
        "reported; may be repeated",
    )
    add(
        "--kubelet-socket",
        metavar="FILE",
        help=f"the pod-resources socket (default: {discovery.KUBELET_SOCKET})",
    )
    add(
        "--workflow-from",
        metavar="VARIABLE",
        type=_variable,
        action="append",
        default=[],
        help=f"a job's variable that names its workflow, after {discovery.WORKFLOW}; "
        "may be repeated",
    )
    add(
        "--host-root",
        metavar="DIR",
        default="/",
        help="where a container has the host's /proc, /sys, /run, /var and /etc",
    )
    add = parser.add_argument_group("NICs and logs").add_argument
    add("--kernel-log", metavar="FILE", help=f"for XIDs and SXids (default: {KERNEL_LOG})")
    add("--fabric-manager-log", metavar="FILE", help=f"default: {FABRIC_MANAGER_LOG}")
    add("--nccl", action="store_true", help="follow the NCCL logs that jobs on the GPUs write")
    add(
        "--skip",
        choices=("nics", "ethtool", "lldp", "logs"),
        action="append",
        default=[],
        help="a source that is not to be read; may be repeated",
    )


def other_sources(args: argparse.Namespace) -> signals.Options:
    return signals.Options(
        root=os.path.abspath(args.host_root).rstrip("/"),
        kernel_log=args.kernel_log and os.path.abspath(args.kernel_log),
        fabric_manager_log=args.fabric_manager_log and os.path.abspath(args.fabric_manager_log),
        nccl=args.nccl,
        skipped=args.skip,
    )


def dcgm(args: argparse.Namespace) -> str | None:
    """The exporter's address. In its place there may be a word for on or off."""
    text: str = args.dcgm or "off"
    if text.lower() in BOOLEANS:
        return DCGM_ADDRESS if BOOLEANS[text.lower()] else None
    return text


def jobs(args: argparse.Namespace) -> discovery.Options:
    if not os.path.isdir(args.host_root):
        raise BadInput(f"--host-root needs a folder, and {args.host_root} is none")
    if args.kubelet_socket and not kubelet.has_grpc():
        raise BadInput(kubelet.NO_GRPC)
    return discovery.Options(
        root=os.path.abspath(args.host_root).rstrip("/"),
        hooks=args.hooks and os.path.abspath(args.hooks),
        mappings=[os.path.abspath(folder) for folder in args.job_map],
        kubelet_socket=args.kubelet_socket and os.path.abspath(args.kubelet_socket),
        slurm_numbering=args.slurm_gpus,
        slurm_namespaces=args.slurm_namespace,
        workflow_variables=args.workflow_from,
    )


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text, re.A):
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a variable's name, such as WANDB_PROJECT"
        )
    return text

"""Options for the host's other sources, which the agent shares with doctor."""

import argparse
import os

from fastcol.agent.signals import Options
from fastcol.sources.logs.watch import FABRIC_MANAGER_LOG, KERNEL_LOG


def add(parser: argparse.ArgumentParser) -> None:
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


def chosen(args: argparse.Namespace) -> Options:
    return Options(
        root=os.path.abspath(args.host_root).rstrip("/"),
        kernel_log=args.kernel_log and os.path.abspath(args.kernel_log),
        fabric_manager_log=args.fabric_manager_log and os.path.abspath(args.fabric_manager_log),
        nccl=args.nccl,
        skipped=args.skip,
    )

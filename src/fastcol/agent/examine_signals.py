"""Says which of the host's other sources can be read, and how to get the rest."""

import errno
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from fastcol.agent.examine import Findings, Signal
from fastcol.agent.signals import Options
from fastcol.errors import Unavailable
from fastcol.metrics import MISSING
from fastcol.sources.logs.follow import Follower
from fastcol.sources.nccl import files
from fastcol.sources.nics import ethtool, lldp, ports, topology
from fastcol.sources.nics._port import SLOW_INTERVAL_S, PortSampler
from fastcol.sources.nics.ports import ETHERNET, Port

NO_RDMA = (
    "no RDMA device is in {}: if the host has one, load its driver (modprobe mlx5_ib), and give a "
    "container the host's /sys"
)
KERNEL_MEND = (
    "so XIDs come from NVML alone and NVSwitch errors may be missed: run the agent as root or with "
    "CAP_SYSLOG, pass /dev/kmsg into its container, or name a file with --kernel-log"
)
MANAGER_MEND = "only hosts with NVSwitches have one; --fabric-manager-log names another file"
NCCL_MEND = (
    "jobs need NCCL_DEBUG=INFO and NCCL_DEBUG_FILE for ranks and NICs, and NCCL's inspector for "
    "timings"
)


Check = Callable[[], Iterable[Signal]]


def add(findings: Findings, options: Options, timeout_s: float) -> bool:
    """Fills in the findings' signals. True if a thread was left hanging."""
    gpus = {gpu.index: gpu.labels["bus_id"] for gpu in findings.gpus if "bus_id" in gpu.labels}
    devices = findings.attribution.devices if findings.attribution else []
    pids = [pid for device in devices for job in device.jobs for pid in job.pids]
    found = ports.find(options.root)
    kernel, manager = options.logs
    checks: list[tuple[str, str, Check]] = [
        ("pressure", "", partial(_pressure, "/proc/pressure/io")),
        ("kernel", "logs", partial(_log, "kernel", kernel, KERNEL_MEND)),
        ("NVSwitch", "logs", partial(_log, "NVSwitch", manager, MANAGER_MEND)),
        *((f"NIC {port.name}", "nics", partial(_port, port, options)) for port in found),
        ("NICs", "nics", partial(_places, options.root, gpus, found)),
        ("NCCL", "", partial(_nccl, options, pids)),
    ]
    results: dict[str, list[Signal]] = {}
    threads = []
    for source, option, check in checks:
        is_off = option in options.skipped
        why = f"--skip {option} turns it off" if is_off else "a read hangs: see the kernel log"
        results[source] = [Signal(source, False, why)]
        if not is_off:
            threads.append(
                threading.Thread(target=_keep, args=(results, source, check), daemon=True)
            )
            threads[-1].start()
    deadline = time.monotonic() + timeout_s
    for thread in threads:
        thread.join(deadline - time.monotonic())
    findings.signals = [one for some in results.values() for one in some]
    return any(thread.is_alive() for thread in threads)


def rows(signals: Iterable[Signal]) -> Iterable[tuple[str, str]]:
    """Ports that are alike are told once."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for signal in signals:
        heading, _, port = signal.source.partition(" ")
        alike[heading, signal.detail] += [port] if port else []
    yield "Signals", "beyond the GPUs"
    for (heading, detail), names in alike.items():
        yield f"  {heading}", f"{', '.join(names)}: {detail}" if names else detail


def _keep(results: dict[str, list[Signal]], source: str, check: Check) -> None:
    results[source] = list(check())


def _pressure(path: str) -> Iterable[Signal]:
    works = ports.text(path).startswith("some")
    why = "io_pressure needs Linux 4.20 or later, and on some systems the boot option psi=1"
    yield Signal("pressure", works, f"reads {path}" if works else why)


def _log(source: str, path: str, mend: str) -> Iterable[Signal]:
    follower = Follower(path)
    follower.close()
    if problem := follower.problem:
        cause = (
            "is not there"
            if problem.errno == errno.ENOENT
            else f"cannot be read ({problem.strerror})"
        )
        yield Signal(source, False, f"{path} {cause}; {mend}")
    else:
        yield Signal(source, True, f"follows {path}")


def _port(port: Port, options: Options) -> Iterable[Signal]:
    labels, sampler = port.labels(), PortSampler(port.folder)
    sampler.is_ethernet = labels.get("link_layer") == ETHERNET
    sampler.sample(SLOW_INTERVAL_S)
    values = {
        metric.name: value
        for channel in (sampler.fast, sampler.slow)
        for metric, value in zip(channel.metrics, channel.drain()[1:], strict=False)
        if value != MISSING
    }
    parts = [
        f"{labels.get('link_layer', 'of an unknown kind')}, reads {', '.join(values) or 'nothing'}"
    ]
    if not values.get("link_up"):
        parts.append(f"its state is {ports.text(f'{port.folder}/state') or 'unknown'}")
    if sampler.stuck:
        names = ", ".join(sampler.stuck)
        parts.append(
            f"{names}: stuck at the greatest value, so missing; 'perfquery -R' resets that"
        )
    elif "net_tx" not in values:
        parts.append("its driver gives no traffic counters, as is usual in a virtual machine")
    if not sampler.is_ethernet and "guid" not in labels:
        parts.append("it shows no GUID, so ibnetdiscover's output cannot be joined to it")
    yield Signal(f"NIC {port.name}", "net_tx" in values, "; ".join(parts))
    if not sampler.is_ethernet:
        why = "InfiniBand has no LLDP: import ibnetdiscover's output for the switch ports"
        yield Signal(f"cable {port.name}", False, why)
        return
    wires = port.wires(labels["netdev"]) if "netdev" in labels else []
    for heading, option, check in (("pause", "ethtool", _pause), ("cable", "lldp", _cable)):
        if option in options.skipped:
            works, detail = False, f"--skip {option} turns it off"
        elif not wires:
            works, detail = False, "it has no interface here: use the host's network namespace"
        else:
            works, detail = check(port.root, wires)
        yield Signal(f"{heading} {port.name}", works, detail)


def _pause(root: str, wires: list[str]) -> tuple[bool, str]:
    try:
        found = ethtool.combined([ethtool.Statistics(wire).read() for wire in wires])
    except OSError as error:
        mend = ": use the host's network namespace" if error.errno == errno.ENODEV else ""
        return False, f"ethtool's counters cannot be read ({error.strerror}){mend}"
    paused = sorted(str(n) for n, values in found.items() if n is not None and "pause_rx" in values)
    if not paused:
        return False, "no priority has pause counters: they need PFC (mlnx_qos --pfc), on mlx5"
    return True, f"reads pause counters of priority {', '.join(paused)}"


def _cable(root: str, wires: list[str]) -> tuple[bool, str]:
    try:
        neighbours = lldp.ask(root)
    except Unavailable as error:
        return False, f"{error}; or give the server a cabling file"
    seen = [name for wire in wires for name in neighbours.get(wire, ())]
    if not seen:
        return False, "lldpd sees no switch: turn LLDP on there, and off in the NIC's firmware"
    return True, f"goes to {', '.join(seen)}"


def _places(root: str, gpus: Mapping[int, str], found: list[Port]) -> Iterable[Signal]:
    if not found:
        yield Signal("NICs", False, NO_RDMA.format(root + ports.CLASS))
        return
    near = {index: topology.nearest(root, bus_id, found) for index, bus_id in gpus.items()}
    told = [f"GPU {i}: {' and '.join(port.name for port in near[i])}" for i in near if near[i]]
    if unplaced := ", ".join(str(index) for index in near if not near[index]):
        told.append(f"{root}/sys/bus/pci shows no path from GPU {unplaced} to a NIC")
    if gpus:
        yield Signal("nearest", not unplaced, "; ".join(told))


def _nccl(options: Options, pids: Sequence[int]) -> Iterable[Signal]:
    if not options.nccl:
        yield Signal("NCCL", False, f"--nccl makes the agent follow jobs' logs; {NCCL_MEND}")
        return
    logs = set()
    for pid in pids:
        try:
            logs |= {os.readlink(link) for _, link in files.candidates(options.root, pid)}
        except PermissionError:
            yield Signal("NCCL", False, "other users' logs cannot be found: run the agent as root")
            return
        except OSError:
            continue
    if logs:
        yield Signal("NCCL", True, f"looks in {len(logs)} files that the GPUs' processes write")
    else:
        yield Signal("NCCL", False, f"no process on a GPU writes a log now; {NCCL_MEND}")

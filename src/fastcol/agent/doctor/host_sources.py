"""Says which of the host's other sources can be read, and how to get the rest."""

import errno
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from fastcol import threads
from fastcol.agent.doctor.gpus import NO_GPM, Findings, Signal
from fastcol.agent.signals import Options
from fastcol.errors import BadInput, Unavailable
from fastcol.metrics import BY_ID, MISSING
from fastcol.sources.exporters import NSIGHT
from fastcol.sources.files import read_text
from fastcol.sources.logs.follow import Follower
from fastcol.sources.nccl import files
from fastcol.sources.nics import ethtool, lldp, ports, topology
from fastcol.sources.nics._port import SLOW_INTERVAL_S, PortSampler
from fastcol.sources.nics.ports import ETHERNET, Port
from fastcol.sources.sink import Subject

NO_RDMA = (
    "no RDMA device is in {}: if the host has one, load its driver (modprobe mlx5_ib), and give a "
    "container the host's /sys"
)
KERNEL_ADVICE = (
    "so XIDs come from NVML alone and NVSwitch errors may be missed: run the agent as root or with "
    "CAP_SYSLOG, pass /dev/kmsg into its container, or name a file with --kernel-log"
)
MANAGER_ADVICE = "only hosts with NVSwitches have one; --fabric-manager-log names another file"
NCCL_ADVICE = (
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
        ("kernel", "logs", partial(_log, "kernel", kernel, KERNEL_ADVICE)),
        ("NVSwitch", "logs", partial(_log, "NVSwitch", manager, MANAGER_ADVICE)),
        *((f"NIC {port.name}", "nics", partial(_port, port, options)) for port in found),
        ("NICs", "nics", partial(_places, options.root, gpus, found)),
        ("NCCL", "", partial(_nccl, options, pids)),
    ]
    results: dict[str, list[Signal]] = {}
    started = []

    def run(source: str, check: Check) -> None:
        results[source] = list(check())

    for source, option, check in checks:
        is_off = option in options.skipped
        why = f"--skip {option} turns it off" if is_off else "a read hangs: see the kernel log"
        results[source] = [Signal(source, False, why)]
        if not is_off:
            started.append(threads.start(run, source, check))
    is_hanging = not threads.join(started, timeout_s)
    findings.signals = [one for some in results.values() for one in some]
    return is_hanging


def describe_dcgm(address: str | None, findings: Findings) -> str | None:
    if not address:
        if not any(gpu.lacks.get("sm_active") == NO_GPM for gpu in findings.gpus):
            return None
        return (
            "for SM activity on these GPUs, run dcgm-exporter with DCGM_FI_PROF_SM_ACTIVE in its "
            f"counters file, and the agent with --dcgm. But {NSIGHT}"
        )
    from fastcol.sources.exporters.local import LocalExporter

    try:
        exporter = LocalExporter(address)
    except BadInput as error:
        return str(error)
    subjects = {Subject("gpu", gpu.uuid) for gpu in findings.gpus if gpu.uuid}
    subjects |= {Subject("mig", instance) for gpu in findings.gpus for instance in gpu.instances}
    found = exporter.read(subjects)
    if exporter.problem:
        return f"{exporter.url} gives nothing: {exporter.problem}"
    names = sorted({BY_ID[metric].name for values in found.values() for metric in values})
    advice = "" if "sm_active" in names else "; add DCGM_FI_PROF_SM_ACTIVE to its counters file"
    return f"{exporter.url} gives {', '.join(names)}{advice}. But {NSIGHT}"


def rows(signals: Iterable[Signal]) -> Iterable[tuple[str, str]]:
    """Ports that are alike are told once."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for signal in signals:
        heading, _, port = signal.source.partition(" ")
        alike[heading, signal.detail] += [port] if port else []
    yield "Signals", "beyond the GPUs"
    for (heading, detail), names in alike.items():
        yield f"  {heading}", f"{', '.join(names)}: {detail}" if names else detail


def _pressure(path: str) -> Iterable[Signal]:
    works = read_text(path).startswith("some")
    why = "io_pressure needs Linux 4.20 or later, and on some systems the boot option psi=1"
    yield Signal("pressure", works, f"reads {path}" if works else why)


def _log(source: str, path: str, advice: str) -> Iterable[Signal]:
    follower = Follower(path)
    follower.close()
    if problem := follower.problem:
        is_absent = problem.errno == errno.ENOENT
        cause = "is not there" if is_absent else f"cannot be read ({problem.strerror})"
        yield Signal(source, False, f"{path} {cause}; {advice}")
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
        parts.append(f"its state is {read_text(f'{port.folder}/state') or 'unknown'}")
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
        advice = ": use the host's network namespace" if error.errno == errno.ENODEV else ""
        return False, f"ethtool's counters cannot be read ({error.strerror}){advice}"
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
    parts = [f"GPU {i}: {' and '.join(port.name for port in near[i])}" for i in near if near[i]]
    if unplaced := ", ".join(str(index) for index in near if not near[index]):
        parts.append(f"{root}/sys/bus/pci shows no path from GPU {unplaced} to a NIC")
    if gpus:
        yield Signal("nearest", not unplaced, "; ".join(parts))


def _nccl(options: Options, pids: Sequence[int]) -> Iterable[Signal]:
    if not options.nccl:
        yield Signal("NCCL", False, f"--nccl makes the agent follow jobs' logs; {NCCL_ADVICE}")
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
        yield Signal("NCCL", False, f"no process on a GPU writes a log now; {NCCL_ADVICE}")

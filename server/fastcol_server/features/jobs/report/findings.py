"""What a job's figures mean, in plain words, with the evidence and what to try."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastcol_server.core.query.readings import COVERAGE_MIN
from fastcol_server.core.query.xids import APPLICATION_XIDS, CORRECTED_XIDS, Counts
from fastcol_server.core.util.wording import first_few, format_length
from fastcol_server.features.jobs.report.measuring import Gpu, Measured
from fastcol_server.features.jobs.report.unattributed import Unattributed
from fastcol_server.features.jobs.report.windows import IDLE_PERCENT, SLICES

JUDGED_AFTER_S = 60
MOSTLY_IDLE_PERCENT = 25
SLOWDOWN_MAX = 1.2  # a smaller GPU that would cost more time is not advised
POWER_CAP = 0x04
NAMED = 4  # GPUs or hosts, in the evidence
_SLOWDOWNS = {0x04: "power cap", 0x08: "hardware slowdown", 0x60: "heat", 0x80: "power brake"}
_MIG_MODELS = ("A100", "A800", "H100", "H200", "H800", "B200", "B300")
_IDLE = (
    "It held its GPUs and left them idle.",
    "Check that the program finds the GPU, or run it without one.",
)
_FEED = "Profile what it waits for between kernels, or run several such jobs on one GPU."
WASTE = (
    *("idle", "unused_gpus", "idle_stretch", "mostly_idle", "imbalance", "busy_not_working"),
    *("fits_smaller", "cpu_starved", "io_starved"),
)
KINDS = (
    *(*WASTE, "throttled", "power_capped", "xid", "out_of_memory"),
    *("shared", "thin_coverage", "unattributed"),
)


class Finding(NamedTuple):
    kind: str
    severity: str  # problem, advice or note
    summary: str
    evidence: str
    advice: str


class HostUse(NamedTuple):
    """A job's control group on one host."""

    host: str
    seconds: int
    cpus: float | None
    cpus_used: float | None
    cpu_throttled_s: float | None
    io_stall_s: float | None
    mem_peak_mib: float | None
    mem_limit_mib: float | None
    oom_kills: int | None
    used_gpus: int | None


def _name(gpu: Gpu) -> str:
    return f"{gpu.host} GPU {gpu.gpu}" if gpu.gpu else f"{gpu.uuid}"


def find(
    measured: Measured,
    coverage: float,
    hosts: Sequence[HostUse],
    xids: Counts,
    unknown: Unattributed | None,
) -> list[Finding]:
    """Faults are facts, and are always told. Waste is judged only on enough data."""
    found = [*xid_findings(xids), *_out_of_memory(hosts)]
    gpus = measured.gpus
    duration = max(gpu.end for gpu in gpus) - min(gpu.start for gpu in gpus)
    if coverage < COVERAGE_MIN:
        found += (
            unattributed_findings(unknown, duration) if unknown else [_thin(measured, coverage)]
        )
    elif duration >= JUDGED_AFTER_S:
        judged = [gpu for gpu in gpus if gpu.observed_s >= COVERAGE_MIN * gpu.held_s]
        working = [gpu for gpu in judged if (gpu.activity or 0) >= IDLE_PERCENT]
        if len(judged) == len(gpus) and not working:
            found.append(_idle(measured, duration, hosts))
        else:
            found += _unused(measured, [gpu for gpu in judged if gpu not in working], working)
            found += _stretches(measured, duration)
            found += _imbalance(measured, working)
            found += _busy_not_working(measured, working)
            found += _starved(measured, hosts)
            found += _mostly_idle(measured, found)
            found += _oversized(measured, working if len(judged) == len(gpus) else [])
            found += _slowed(judged)
    found += _shared(gpus)
    return sorted(found, key=lambda one: ("problem", "advice", "note").index(one.severity))


def _shared(gpus: Sequence[Gpu]) -> Iterator[Finding]:
    if shared := [_name(gpu) for gpu in gpus if gpu.shared]:
        yield Finding(
            "shared",
            "note",
            "It shared GPUs with other jobs.",
            f"{first_few(shared, NAMED)}: hours and energy are split, but activity and memory "
            "are the whole device's.",
            "Give it a GPU or MIG instance of its own to measure it alone.",
        )


def _thin(measured: Measured, coverage: float) -> Finding:
    advice = "Check that an agent was running on each of its hosts."
    if not coverage and any(gpu.energy_j or gpu.mem_peak_mib for gpu in measured.gpus):
        advice = "Its GPUs have other readings: collect gpu_util or sm_active too."
    return Finding(
        "thin_coverage",
        "note",
        "There is too little data to judge this job's use of its GPUs.",
        f"Readings of activity cover {coverage:.0%} of its GPU time; {COVERAGE_MIN:.0%} is needed.",
        advice,
    )


def unattributed_findings(unknown: Unattributed, duration: int) -> Iterator[Finding]:
    """The bounds come from others' GPUs too, so no finding gives them away."""
    highest = unknown.bounds[1] if unknown.bounds and duration >= JUDGED_AFTER_S else 100
    sign = "Whichever of its hosts' GPUs it had, their mean activity was under {:g}%."
    if highest < IDLE_PERCENT:
        yield Finding("idle", "problem", _IDLE[0], sign.format(IDLE_PERCENT), _IDLE[1])
    elif highest < MOSTLY_IDLE_PERCENT:
        summary = "Its GPUs were mostly idle."
        yield Finding("mostly_idle", "problem", summary, sign.format(MOSTLY_IDLE_PERCENT), _FEED)
    yield Finding(
        "unattributed",
        "note",
        "It is not known which GPUs it had, so their readings are not counted as its own.",
        unknown.reason,
        "Run the agent on its hosts, or give the scheduler's records the column gpu_indexes.",
    )


def _mostly_idle(measured: Measured, found: Sequence[Finding]) -> Iterator[Finding]:
    """For waste that no other finding explains."""
    figures = measured.figures
    activity = 100 * (figures.active_s or 0) / (figures.observed_s or 1)
    if activity < MOSTLY_IDLE_PERCENT and not any(one.kind in WASTE for one in found):
        yield Finding(
            "mostly_idle",
            "problem",
            f"Its GPUs were {100 - activity:.0f}% idle.",
            f"Mean {measured.activity_name} was {activity:.0f}%.",
            _FEED,
        )


def xid_findings(counts: Counts) -> Iterator[Finding]:
    if total := counts.total():
        harmful = {code for code, _ in counts}.difference(CORRECTED_XIDS)
        # The hardware's come first, since the evidence names only a few.
        lesser = [*APPLICATION_XIDS, *CORRECTED_XIDS]
        ranked = sorted(counts.items(), key=lambda one: one[0][0] in lesser)
        if not harmful:
            advice = "These are notices about the GPU's memory, and by themselves stop no job."
        elif harmful.issubset(APPLICATION_XIDS):
            advice = "These mostly come from the application: run it under compute-sanitizer."
        else:
            advice = (
                "These point to the hardware or the driver: tell the operators, and run it again."
            )
        yield Finding(
            "xid",
            "problem" if harmful else "note",
            f"Its GPUs reported {total:,} XID error{'s' * (total > 1)}.",
            first_few([f"XID {code} on {host} ({n:,}x)" for (code, host), n in ranked], NAMED)
            + ".",
            advice,
        )


def _out_of_memory(hosts: Sequence[HostUse]) -> Iterator[Finding]:
    if killed := [host for host in hosts if host.oom_kills]:
        limit = killed[0].mem_limit_mib
        yield Finding(
            "out_of_memory",
            "problem",
            "Processes were killed for lack of host memory.",
            first_few([f"{host.oom_kills} on {host.host}" for host in killed], NAMED)
            + (f", with a limit of {limit / 1024:.1f} GiB." if limit else "."),
            "Ask for more memory, or start fewer data-loader workers.",
        )


def _idle(measured: Measured, duration: int, hosts: Sequence[HostUse]) -> Finding:
    unopened = hosts and all(host.used_gpus == 0 for host in hosts)
    return Finding(
        "idle",
        "problem",
        _IDLE[0],
        f"Mean {measured.activity_name} was under {IDLE_PERCENT:g}% on every GPU for "
        f"{format_length(duration)}"
        + (", and no process of the job was seen on one." if unopened else "."),
        _IDLE[1],
    )


def _unused(measured: Measured, unused: Sequence[Gpu], working: Sequence[Gpu]) -> Iterator[Finding]:
    if unused:
        count = len(measured.gpus)
        yield Finding(
            "unused_gpus",
            "problem",
            f"It used {count - len(unused)} of its {count} GPUs.",
            f"Mean {measured.activity_name} was under {IDLE_PERCENT:g}% on "
            f"{first_few([*map(_name, unused)], NAMED)}.",
            f"Ask for {max(1, len(working))}, or start one process for each GPU (torchrun, srun).",
        )


def _stretches(measured: Measured, duration: int) -> Iterator[Finding]:
    lengths = [end - start for start, end in measured.windows.idle_stretches]
    if lengths and (max(lengths) >= 1800 or sum(lengths) >= 0.2 * duration):
        end = max(gpu.end for gpu in measured.gpus)
        at_end = end - measured.windows.idle_stretches[-1][1] <= 2 * measured.windows.step
        yield Finding(
            "idle_stretch",
            "problem",
            f"All its GPUs sat idle for {format_length(sum(lengths))} of "
            f"{format_length(duration)}.",
            f"The longest stretch with {measured.activity_name} under {IDLE_PERCENT:g}% was "
            f"{format_length(max(lengths))}"
            + (", and the last one runs to its end." if at_end else "."),
            "Make the job end when its work does, and look for a hang."
            if at_end
            else "Move the steps that need no GPU into a job of their own.",
        )


def _imbalance(measured: Measured, working: Sequence[Gpu]) -> Iterator[Finding]:
    if len(working) > 1:
        ranked = sorted(working, key=lambda gpu: gpu.activity or 0)
        low, high = ranked[0].activity or 0, ranked[-1].activity or 0
        if high - low >= max(15, 0.3 * high):
            yield Finding(
                "imbalance",
                "advice",
                "Its work was spread unevenly over its GPUs.",
                f"Mean {measured.activity_name} ranged from {low:.0f}% on {_name(ranked[0])} to "
                f"{high:.0f}% on {_name(ranked[-1])}.",
                "Balance the shards or pipeline stages: the others wait for the busiest.",
            )


def _busy_not_working(measured: Measured, working: Sequence[Gpu]) -> Iterator[Finding]:
    if measured.figures.basis == "sm_active":
        util = sum(gpu.gpu_util or 0 for gpu in working) / max(1, len(working))
        sm = sum(gpu.activity or 0 for gpu in working) / max(1, len(working))
        if util >= 75 and sm < util / 3:
            yield Finding(
                "busy_not_working",
                "advice",
                "Its GPUs look busy, but most of their multiprocessors had no work.",
                f"Mean gpu_util was {util:.0f}%, and sm_active {sm:.0f}%.",
                "Profile it for tiny kernels or waits in collectives, and try larger batches.",
            )


def _starved(measured: Measured, hosts: Sequence[HostUse]) -> Iterator[Finding]:
    util = measured.figures.gpu_util
    if util is None or util >= 80:
        return
    if full := [h for h in hosts if h.cpus and (h.cpus_used or 0) >= 0.9 * h.cpus]:
        yield Finding(
            "cpu_starved",
            "advice",
            "Its GPUs seem to have waited for its CPUs.",
            f"It used {full[0].cpus_used:.1f} of {full[0].cpus:g} CPUs on {full[0].host}, while "
            f"gpu_util was {util:.0f}%.",
            "Ask for more CPUs for each GPU, or prepare the data beforehand.",
        )
    if stalled := [h for h in hosts if (h.io_stall_s or 0) >= 0.15 * max(1, h.seconds)]:
        yield Finding(
            "io_starved",
            "advice",
            "Its GPUs seem to have waited for storage.",
            f"It was stalled on I/O for {format_length(stalled[0].io_stall_s or 0)} of "
            f"{format_length(stalled[0].seconds)} on {stalled[0].host}, "
            f"while gpu_util was {util:.0f}%.",
            "Copy the data to local disk first, or read it in fewer and larger files.",
        )


def _oversized(measured: Measured, working: Sequence[Gpu]) -> Iterator[Finding]:
    peak, size = measured.figures.mem_peak_mib, measured.figures.mem_total_mib
    if not working or peak is None or not size or any(g.shared or g.kind == "mig" for g in working):
        return
    for (compute, memory), slowdown in zip(SLICES, measured.windows.slowdowns, strict=False):
        slowdown = max(slowdown, _short_of_bandwidth(measured, memory / 8))
        if peak <= 0.9 * size * memory / 8 and slowdown <= SLOWDOWN_MAX:
            # MIG instances cannot work together as one job's GPUs.
            has_mig = len(working) == 1 and any(m in (measured.model or "") for m in _MIG_MODELS)
            gigabytes = round(size / 1024 / 8 * memory)
            longer = f"up to {slowdown - 1:.0%} longer" if slowdown >= 1.005 else "no longer"
            yield Finding(
                "fits_smaller",
                "advice",
                f"It would fit a smaller GPU{' or a MIG slice' if has_mig else ''}.",
                f"Its memory peaked at {peak / 1024:.1f} of {size / 1024:.0f} GiB. Judged by its "
                f"busy seconds, it would take {longer} on {compute}/7 of the multiprocessors.",
                (f"Try a {compute}g.{gigabytes}gb slice, or" if has_mig else "Try")
                + f" a GPU with {gigabytes} GB that is as fast.",
            )
            return


def _short_of_bandwidth(measured: Measured, share: float) -> float:
    """A slice has the same share of the memory's bandwidth as of its size."""
    busy, dram = measured.figures.gpu_util, measured.figures.dram_active or 0
    return 1 + max(0, dram / share - (100 if busy is None else busy)) / 100


def _slowed(gpus: Sequence[Gpu]) -> Iterator[Finding]:
    slowed = [gpu for gpu in gpus if (gpu.slowed or 0) >= 0.1]
    if slowed:
        worst = max(slowed, key=lambda gpu: (gpu.slowdown_bits != POWER_CAP, gpu.slowed))
        reasons = ", ".join(name for bits, name in _SLOWDOWNS.items() if worst.slowdown_bits & bits)
        capped = worst.slowdown_bits == POWER_CAP
        yield Finding(
            "power_capped" if capped else "throttled",
            "note" if capped else "problem",
            "It ran at the power limit." if capped else "Its GPUs were slowed down.",
            f"{_name(worst)} had its clocks lowered {worst.slowed:.0%} of the time ({reasons}).",
            "Nothing: that is normal for heavy work, and only operators can raise the limit."
            if capped
            else "Ask the operators to check that host's cooling and power supply.",
        )

"""Weighs what the searches found, and says what was missing."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from fastcol_server.core.inventory.timeline import HOUR_S
from fastcol_server.core.query.readings import COVERAGE_MIN
from fastcol_server.core.storage.interface import Range
from fastcol_server.core.util.wording import format_length
from fastcol_server.features.diagnosis.context import JobContext
from fastcol_server.features.diagnosis.machines import Machines, reported_faults
from fastcol_server.features.diagnosis.network import Network
from fastcol_server.features.diagnosis.ports import RESENDS
from fastcol_server.features.diagnosis.suspects import (
    CAUSES,
    Case,
    Evidence,
    Remark,
    Suspect,
    Trace,
)
from fastcol_server.features.diagnosis.throughput import (
    BASES,
    MARGIN_S,
    SLOW_FOR_S,
    STRETCH_S,
    Slowdown,
    Throughput,
    find_throughput,
)

SKEW_MAX_S = 30
STOPPED_PERCENT = 20  # of gpu_util, in a stretch that may begin before the stop
BEFORE_S, AFTER_S = 180, 300  # around a slowdown's start, in which its cause must have begun
LAST_S = 600  # an error so near a job's end may have ended it
# What a checkpoint or a job's start does to a host or a switch is no fault.
_CROWDING = {"buffer_drops", "congestion", "backpressure", "network"}
_OF_SWITCHES = ("net_tx", "ecn_marked", "pause_rx", "xmit_wait")
_LOADS = {*_CROWDING, "starved", "application_error"}


class Verdict(NamedTuple):
    layer: str
    summary: str
    coverage: float | None = None
    missing: Sequence[str] = ()
    suspect: Suspect | None = None
    throughput: Throughput | None = None
    slowdown: Slowdown | None = None
    case: Case | None = None
    straggler: int | None = None
    evidence: Evidence = ()


def judge(context: JobContext, asked: Range, around: Range, coverage: float) -> Verdict:
    """The slowdown is sought in `asked`, and the job's usual throughput in all of `around`.

    `coverage` is that of activity, as in the job's report. Power alone can tell a throughput too.
    """
    throughput = find_throughput(context, *around)
    if not (doubt := _doubt(context, throughput, coverage, asked)):
        assert throughput is not None
        verdict = _weigh(context, throughput, asked)._replace(
            coverage=coverage, throughput=throughput
        )
        if coverage >= COVERAGE_MIN:
            return verdict
        basis = throughput.basis
        lack = f"Readings of activity cover {coverage:.0%} of it; its throughput is from {basis}."
        return verdict._replace(missing=[lack, *verdict.missing])
    missing = [f"{doubt[0].upper()}{doubt[1:]}."]
    # A GPU that has failed is a fact, and may be why there is no more data.
    if found := _fatal(context, *asked):
        verdict = _blaming(found, f"Its throughput cannot be judged, but {found.clause}.")
        return verdict._replace(coverage=coverage, missing=missing)
    return Verdict("unknown", f"There is not enough evidence: {doubt}.", coverage, missing)


def _doubt(
    context: JobContext, throughput: Throughput | None, coverage: float, asked: Range
) -> str | None:
    if throughput is None or context.coverage(BASES, *asked) < COVERAGE_MIN:
        if coverage >= COVERAGE_MIN:
            return "the readings behind its figures have expired"
        return f"data covers only {coverage:.0%} of its GPUs' time"
    skews = dict.fromkeys(context.gpus_of_host, 0) | context.skews(asked[1])
    if (apart := max(skews.values()) - min(skews.values())) > SKEW_MAX_S:
        centre = float(np.median([0, *skews.values()]))
        host = max(skews, key=lambda name: abs(skews[name] - centre))
        length = format_length(apart)
        return f"its hosts' clocks are {length} apart, with that of {host} the furthest off"
    least_s = max(SLOW_FOR_S, 3 * throughput.step)
    if throughput.working and (worked := throughput.working[1] - throughput.working[0]) < least_s:
        coarse = ", and only hourly data is left" * (throughput.step >= HOUR_S)
        return f"it has worked for only {format_length(worked)}{coarse}"
    if not throughput.working and asked[1] - (context.job.attempt.start or 0) < 2 * AFTER_S:
        return "it has not begun to use its GPUs"
    return None


def _fatal(context: JobContext, start: int, end: int) -> Suspect | None:
    return next((s for s in reported_faults(context, start, end) if s.cause == "gpu_fault"), None)


def _blaming(suspect: Suspect, summary: str) -> Verdict:
    layer, evidence = CAUSES[suspect.cause][0], suspect.evidence
    return Verdict(layer, summary, suspect=suspect, straggler=suspect.gpu, evidence=evidence)


def _precedence(suspect: Suspect) -> int:
    return list(CAUSES).index(suspect.cause)


def _weigh(context: JobContext, throughput: Throughput, asked: Range) -> Verdict:
    attempt = context.job.attempt
    if not throughput.working:
        idle = _fatal(context, *asked) or Suspect("idle", None, "it gave them no work", [])
        is_whole = asked == (attempt.start, attempt.seen)
        when = (
            "throughout"
            if is_whole
            else f"for all {format_length(asked[1] - asked[0])} in question"
        )
        return _blaming(idle, f"Its GPUs were idle {when}: {idle.clause}.")

    def weight(one: Slowdown) -> tuple[bool, bool, float]:
        """Of a running job, one wants to know why it is slow now."""
        is_current = not attempt.end and one.end == attempt.seen
        overlap_s = min(one.end, asked[1]) - max(one.start, asked[0])
        return not one.excuse, is_current, one.loss * overlap_s

    near = [one for one in throughput.slowdowns if one.start < asked[1] and one.end > asked[0]]
    slowdown = max(near, key=weight, default=None)
    if slowdown and slowdown.usual and (verdict := _explain(context, throughput, slowdown, asked)):
        return verdict
    return _without_slowdown(context, throughput, asked, slowdown)


def _explain(
    context: JobContext, throughput: Throughput, slowdown: Slowdown, asked: Range
) -> Verdict | None:
    length = max(STRETCH_S, 2 * throughput.step)
    start = max(slowdown.start, min(asked[0], slowdown.end - SLOW_FOR_S))
    end = min(slowdown.end, start + length, max(asked[1], start + SLOW_FOR_S))
    case = Case(context, (start, end), slowdown.usual, slowdown.start, slowdown.loss)
    machines, network = Machines(case), Network(case)
    suspects = [*reported_faults(context, case.onset - BEFORE_S - throughput.step, end)]
    suspects += *machines.suspects(), *network.suspects()
    if machines.got_less_work:  # a GPU that waits for the network stays busy
        suspects = [one for one in suspects if one.cause not in _CROWDING]
    if slowdown.excuse:
        suspects = [one for one in suspects if one.cause not in _LOADS]
    suspects.sort(key=_precedence)
    timely = (one for one in suspects if _began_with(case, throughput.step, one.evidence[0]))
    others = (one for one in suspects if one.cause != "application_error")
    suspect = next(chain(timely, others), None)
    if not suspect and slowdown.excuse:
        return None

    lasted = format_length(slowdown.end - slowdown.start)
    lead = f"It ran {slowdown.loss:.0%} below its usual throughput for {lasted}"
    lead = f"It stood still for {lasted}" if slowdown.loss >= 0.98 else lead
    straggler = machines.straggler
    if suspect:
        verdict = _blaming(suspect, f"{lead}: {suspect.clause}.")
    else:
        verdict = _by_exclusion(context, machines, network, lead)
    if straggler and verdict.straggler is None:
        verdict = verdict._replace(straggler=straggler[0])
    if straggler and verdict.straggler == straggler[0] and straggler[1] not in verdict.evidence:
        verdict = verdict._replace(evidence=[*verdict.evidence, straggler[1]])
    missing = list(_missing(context, throughput, machines, network))
    return verdict._replace(slowdown=slowdown, case=case, missing=missing)


def _began_with(case: Case, step: int, sign: Trace | Remark) -> bool:
    """What began well before the slowdown, or after it, is a poorer suspect."""
    before, after = case.onset - BEFORE_S - step, case.onset + AFTER_S + step
    if isinstance(sign, Remark):
        return before <= sign.time <= after
    assert case.usual
    ranges = [case.usual, case.during, (before, case.onset - MARGIN_S - step), (case.onset, after)]
    readings = case.context.compare([sign.entity], [sign.metric], ranges)
    usual, during, *edge = readings.mean(sign.metric)[0]
    early, late = (np.array(edge) - usual) / ((during - usual) or np.nan)
    return not (early > 0.5 or late < 0.2)


def _by_exclusion(context: JobContext, machines: Machines, network: Network, lead: str) -> Verdict:
    """The application is named only where the layers that could do the same were seen."""
    unseen = None
    if machines.straggler:
        gpu = machines.straggler[0]
        component = context.gpus[gpu].component
        seen = f"the other ranks waited for {component.name}"
        found = Suspect("straggler", component, f"{seen}, which shows no fault", [], gpu)
        unseen = None if machines.gpus.has("sm_clock", "throttle") else "its clocks"
        if machines.gpus.during["gpu_util"][gpu] < STOPPED_PERCENT:
            clause = f"{seen}, which had stopped working and reported no error"
            found, unseen = found._replace(cause="rank_stopped", clause=clause), None
    elif machines.has_stopped:
        seen = "it gave its GPUs no work"
        found = Suspect("idle", None, seen, [machines.trace(0, "gpu_util")._replace(peers=())])
    elif machines.got_less_work:
        seen = "its GPUs were given less to do"
        trace = machines.trace(0, "gpu_util")
        found = Suspect("less_work", None, f"{seen}, on hosts that were not under strain", [trace])
        unseen = None if machines.sees_hosts else "its hosts"
    else:
        seen = "its GPUs stayed as busy and did less"
        clause = "all ranks did less together, and no part shows a fault"
        found = Suspect("less_work", None, clause, [])
        counters = "ecn_marked", "pause_rx", "pause_rx_time", "xmit_wait", *RESENDS
        if context.has_several_hosts and not network.nics.contrast.has(*counters):
            unseen = "the network"
        elif context.has_several_hosts and not network.ports.contrast.has(*_OF_SWITCHES):
            unseen = "the switches"
        elif not machines.gpus.has("sm_clock", "throttle"):
            unseen = "their clocks"
    if unseen:
        summary = f"{lead}: {seen}, and there is no data on {unseen} to say why."
        return Verdict("unknown", summary, evidence=found.evidence)
    return _blaming(found, f"{lead}: {found.clause}.")


def _without_slowdown(
    context: JobContext, throughput: Throughput, asked: Range, slowdown: Slowdown | None
) -> Verdict:
    """A job that was slow from its start has no better time, so its parts are set side by side."""
    assert throughput.working
    end = max(asked[1], throughput.working[0] + SLOW_FOR_S)
    if slowdown and slowdown.excuse and slowdown.end >= end:
        end = max(slowdown.start, throughput.working[0] + SLOW_FOR_S)
    earliest = max(throughput.working[0], end - max(STRETCH_S, 2 * throughput.step))
    start = max(earliest, min(asked[0], end - STRETCH_S // 3))
    case = Case(context, (start, end), None, start, 0)
    machines, network = Machines(case), Network(case)
    suspect = min([*machines.suspects(), *network.suspects()], key=_precedence, default=None)
    # A job that went on with that GPU at its usual throughput was not hurt by the error.
    fatal = _fatal(context, max(asked[0], context.job.attempt.seen - LAST_S), asked[1])
    earlier = fatal or _fatal(context, *asked)
    if earlier and (fatal or (earlier.gpu is not None and machines.is_silent[earlier.gpu])):
        verdict = _blaming(earlier, f"No lasting slowdown shows, but {earlier.clause}.")
    elif suspect:
        verdict = _blaming(suspect, f"It has no faster stretch to compare, but {suspect.clause}.")
    elif slowdown and not slowdown.excuse:
        summary = "Its throughput varies, with no steady stretch to compare."
        verdict = Verdict("unknown", summary, slowdown=slowdown)
    elif throughput.basis == "gpu_util" and len(context.gpus) > 1:
        summary = "Its GPUs stayed as busy as ever, but so do GPUs that wait in a collective."
        verdict = Verdict("unknown", summary)
    else:
        aside = f"; {slowdown.excuse}" if slowdown else ""
        found = f"although {earlier.clause}" if earlier else "and nothing was found to hold it back"
        evidence = earlier.evidence if earlier else ()
        verdict = Verdict(
            "none", f"It kept its usual throughput, {found}{aside}.", evidence=evidence
        )
    return verdict._replace(
        case=case, missing=list(_missing(context, throughput, machines, network))
    )


def _missing(
    context: JobContext, throughput: Throughput, machines: Machines, network: Network
) -> Iterator[str]:
    gpus, several = machines.gpus, len(context.gpus) > 1
    if throughput.step >= HOUR_S:
        yield "Its throughput was read by the hour, so a shorter slowdown would not show."
    if context.is_shared:
        yield "It shared GPUs, whose readings include other jobs' work."
    if not gpus.has("sm_active"):
        yield "No SM activity: a GPU that waits in a collective looks busy."
    if not gpus.has("sm_clock", "throttle"):
        yield "No GPU clocks or throttle reasons."
    if silent := machines.is_silent.sum():
        yield f"No readings from {silent} of its {len(context.gpus)} GPUs."
    if several and not gpus.has("nccl_time"):
        yield "No NCCL timings."
    if several and all(gpu.rank is None for gpu in context.gpus):
        yield "No NCCL log, so ranks are not known."
    if context.scope.is_private:
        yield "Hosts, their clocks and the wider fabric are private; an operator can see more."
    elif not machines.sees_hosts:
        yield "No CPU or I/O readings from its hosts."
    if not context.has_several_hosts:
        return
    if not network.nics.contrast.has("net_tx", "link_rate", "rx_errors"):
        yield "No NIC counters."
    elif not network.nics.contrast.has("pause_rx", "pause_rx_time", "xmit_wait"):
        yield "No pause or wait counters from its NICs."
    if not network.facing:
        yield "Which switch ports its NICs are cabled to is not known."
    elif not network.ports.contrast.has(*_OF_SWITCHES):
        yield "No switch counters."

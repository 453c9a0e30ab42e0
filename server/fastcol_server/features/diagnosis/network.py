"""Looks for the cause in the NICs, links and switches that a job's traffic crosses."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fastcol_server.core.util.grouping import grouped
from fastcol_server.features.diagnosis.context import Component
from fastcol_server.features.diagnosis.ports import (
    NIC_METRICS,
    PORT_METRICS,
    RESENDS,
    Ports,
    nics_of,
)
from fastcol_server.features.diagnosis.suspects import (
    Case,
    Evidence,
    Remark,
    Suspect,
    Trace,
    and_more,
    median,
    worst,
)
from fastcol_server.features.fabric.fabric_map import Part

# The least rises that can slow a job: counts a second, and shares of time.
ERRORS, DROPS, MARKS, WAITS = 1, 5, 2000, 100_000
PAUSED, STANDING_STORM = 0.05, 0.2
IN_USE_MIB = 1
HOPS = 4  # that pauses are followed for


class Network:
    def __init__(self, case: Case) -> None:
        self._case, self._fabric = case, case.context.fabric
        self._gpus, self._least_pause = nics_of(case), max(PAUSED, 0.25 * case.loss)
        self.nics = Ports(case, self._gpus, NIC_METRICS)
        traffic = [
            of(name) for of in (self.nics.usual, self.nics.during) for name in ("net_tx", "net_rx")
        ]
        self._used = ~(np.fmax.reduce(traffic) < IN_USE_MIB)
        self.facing = {
            port: nic for nic in self.nics.where(self._used) for port in self._peers(nic)
        }
        self._leaves = {port.host for port in self.facing}
        self._is_private = case.context.scope.is_private
        trunks = self._trunks(self._leaves) if len(self._leaves) > 1 and case.usual else []
        self._crossed = [*self.facing, *(end for link in trunks for end in link)]
        self.ports = Ports(case, self._crossed, PORT_METRICS)

    def _peers(self, part: Part) -> list[Part]:
        """A bond has several."""
        return [link.peer for link in self._fabric.links(part, *self._case.during)]

    def _peer(self, part: Part) -> Part | None:
        """The latest. None for a bond, whose own counters do not say which cable is meant."""
        links = self._fabric.links(part, *self._case.during)
        latest = {one.peer for one in links if one.end == max(link.end for link in links)}
        return latest.pop() if len(latest) == 1 else None

    def _trunks(self, switches: set[str]) -> list[tuple[Part, Part]]:
        asked = [] if self._is_private else sorted(switches)
        return [one[:2] for name in asked for one in self._fabric.uplinks(name, *self._case.during)]

    def suspects(self) -> Iterator[Suspect]:
        if self._case.usual:
            yield from self._bad_links()
            yield from self._storms()
            yield from self._deadlocks()
            yield from self._hot_ports()
            yield from self._seen_from_nics()
        elif self._case.context.has_several_hosts:
            yield from self._slow_links()
            yield from self._storms()

    def _blame(self, cause: str, part: Part, symptom: str, evidence: Evidence) -> Suspect:
        gpu = self._gpus.get(self.facing.get(part, part))
        return Suspect(cause, Component.of(part), f"{part.name} {symptom}", evidence, gpu)

    def _link(self, cause: str, ends: Ports, place: int, symptom: str, metric: str) -> Suspect:
        """Either end may tell of it. A host's link is known by its NIC."""
        part = ends.parts[place]
        nic = self.facing.get(part, part)
        resends = [name for name in RESENDS if self.nics.has_risen(nic, name, 0.1)]
        evidence = ends.traces(part, metric, "net_tx") + self.nics.traces(nic, *resends[:1])
        found = self._blame(cause if nic.kind == "nic" else "trunk", nic, symptom, evidence)
        peer = self._peer(nic) if part == nic else part
        way = f"the link of {nic.name}" + (f" to {peer.name}" if peer else "")
        return found._replace(clause=f"{way} {symptom}")

    def _bad_links(self) -> Iterator[Suspect]:
        # A switch that only this job's NICs on one leaf use has no part in its traffic.
        ports = self.ports.among(self.facing) | ~(self.ports.usual("net_tx") < IN_USE_MIB)
        for ends, used in ((self.nics, self._used), (self.ports, ports)):
            down = ends.usual("link_up") - ends.during("link_up")
            for metric, scores in (
                ("link_downs", ends.risen("link_downs", 1e-9)),
                ("link_up", np.where(down >= 0.02, down, 0)),
            ):
                if (place := worst(scores, used)) is not None:
                    yield self._link("link_down", ends, place, "went down", metric)
            usual, rate = ends.usual("link_rate"), ends.during("link_rate")
            if (place := worst(usual - rate, used & (rate < 0.85 * usual))) is not None:
                lowest = ends.of_parts(ends.contrast.readings.cells["link_rate"]["low"][:, 0] / 10)
                symptom = f"fell from {usual[place]:.0f} to {lowest[place]:.0f} Gb/s"
                yield self._link("link_rate", ends, place, symptom, "link_rate")
            for metric, least in (
                ("rx_errors", ERRORS),
                ("symbol_errors", ERRORS),
                ("link_recoveries", 0.01),
            ):
                if (place := worst(ends.risen(metric, least), used)) is not None:
                    symptom = f"had {ends.during(metric)[place]:,.3g} errors a second"
                    yield self._link(
                        "link_errors", ends, place, symptom.replace("e+0", "e"), metric
                    )

    def _slow_links(self) -> Iterator[Suspect]:
        """A host's NICs may differ, so each is compared with those of its name on other hosts."""
        rates = self.nics.during("link_rate")
        alike = grouped((nic.name.partition("/")[2], n) for nic, n in self.nics.places.items())
        usual = np.full(len(rates), np.nan)
        for places in alike.values():
            usual[places] = median(np.append(rates[places], np.fmax.reduce(rates[places])))
        if (place := worst(usual - rates, self._used & (rates < 0.85 * usual))) is not None:
            symptom = f"runs at {rates[place]:.0f} Gb/s, and its peers at {usual[place]:.0f}"
            yield self._link("link_rate", self.nics, place, symptom, "link_rate")

    def _storms(self) -> Iterator[Suspect]:
        """Pauses spread to victims, but only a NIC can begin them without having been paused."""
        standing = not self._case.usual
        least = STANDING_STORM if standing else self._least_pause
        ways = [(self.nics, "tx", self._used), (self.ports, "rx", self.ports.among(self.facing))]
        if not standing and self._feels_pauses:
            beyond = self._beyond
            peers = [self._peer(port) for port in beyond.parts]
            # Where nothing is known of a port's cable, it may lead to another switch.
            to_nics = np.array([peer and peer.kind == "nic" for peer in peers], bool)
            near = np.array([port.host in self._leaves for port in beyond.parts], bool)
            ways += (beyond, "rx", to_nics & near), (beyond, "rx", to_nics & ~near)
        for ends, side, among in ways:
            shares = ends.pausing(side, standing)
            if (place := worst(shares, among & (shares >= least))) is None:
                continue
            part = ends.parts[place]
            peer = self._peer(part)
            nic, port = (part, peer) if side == "tx" else (peer or part, part)
            symptom = "flooded " + (port.name if port else "its switch") + " with pause frames"
            cause = "pfc_storm"
            if nic not in self._gpus:
                cause, symptom = (
                    "pfc_storm_nearby",
                    f"(not one of its own) {symptom}, which spread to it",
                )
            evidence = [*ends.pause_trace(part, side), *self._victims()]
            evidence += self._stalls(ends if side == "rx" else self.ports, port)
            yield self._blame(cause, nic, symptom, evidence)

    @cached_property
    def _feels_pauses(self) -> bool:
        sent = self.ports.pausing("tx")[self.ports.among(self.facing)]
        return bool(np.append(self.nics.pausing("rx"), sent).max(initial=0) >= PAUSED)

    def _victims(self) -> list[Trace]:
        place = worst(self.nics.pausing("rx"))
        return [] if place is None else self.nics.pause_trace(self.nics.parts[place], "rx")

    @staticmethod
    def _stalls(ends: Ports, port: Part | None) -> list[Trace]:
        names = ("watchdog_storms", "watchdog_stormed")
        return ends.traces(port, *(name for name in names if ends.has_risen(port, name, 1e-9)))

    @cached_property
    def _beyond(self) -> Ports:
        """Every port of the switches that pauses lead to, from those that pause the job's NICs."""
        names = ("pause_rx", "pause_rx_time", "watchdog_storms", "watchdog_stormed", "net_tx")
        paused = self.nics.where(self.nics.pausing("rx") >= PAUSED)
        sending = self.ports.where(self.ports.pausing("tx") >= PAUSED)
        fresh = {port.host for port, nic in self.facing.items() if nic in paused or port in sending}
        every = [] if self._is_private else self._fabric.parts("port")
        of_switch = grouped((port.host, port) for port in sorted(every, key=lambda p: p.name))
        seen: set[str] = set()
        kept: list[Part] = []
        for _ in range(HOPS):
            seen |= fresh
            ends = Ports(self._case, (p for name in sorted(fresh) for p in of_switch[name]), names)
            held = ends.where(ends.pausing("rx") >= PAUSED)
            kept += held
            peers = filter(None, map(self._peer, held))
            if not (fresh := {peer.host for peer in peers if peer.kind == "port"} - seen):
                break
        return Ports(self._case, kept, names)

    def _deadlocks(self) -> Iterator[Suspect]:
        """Switches that each wait for the next, in a ring."""
        if not self._feels_pauses:
            return
        ends = self._beyond
        shares = ends.pausing("rx")
        waits = {
            place: (port.host, peer.host)
            for place, port in enumerate(ends.parts)
            if shares[place] >= 0.2 and (peer := self._peer(port)) and peer.kind == "port"
        }
        while True:  # whatever only leads into the ring, or out of it, is a victim
            sources, targets = ({edge[i] for edge in waits.values()} for i in (0, 1))
            ring = {
                p: edge for p, edge in waits.items() if edge[0] in targets and edge[1] in sources
            }
            if len(ring) == len(waits):
                break
            waits = ring
        stalls = ends.risen("watchdog_storms", 1e-9) + ends.risen("watchdog_stormed", 1e-9)
        in_ring = np.isin(np.arange(len(shares)), list(ring))
        if len(sources) > 2 and (place := worst(shares + (stalls > 0), in_ring)) is not None:
            port = ends.parts[place]
            symptom = "was held in a ring of switches that paused each other"
            evidence = [*ends.pause_trace(port, "rx"), *self._stalls(ends, port)]
            evidence += *ends.traces(port, "net_tx"), *self._victims()
            yield self._blame("pfc_deadlock", port, symptom, evidence)

    def _hot_ports(self) -> Iterator[Suspect]:
        ports, facing = self.ports, self.ports.among(self.facing)
        # A paused queue fills, marks and drops because of what lies beyond it.
        roots = ports.pausing("rx") < PAUSED
        for cause, metric, least, symptom, echoes, echo_least in (
            ("buffer_drops", "tx_discards", DROPS, "dropped {} packets a second", RESENDS, 0.1),
            ("congestion", "ecn_marked", MARKS, "was congested, and marked {} packets a second",
             ("ecn_marked", "cnp_handled"), MARKS / 20),
            ("congestion", "xmit_wait", WAITS, "waited for credits to send, {} ticks a second",
             ("xmit_wait",), WAITS / 20),
        ):  # fmt: skip
            # Other jobs cross the trunks too, so there the job's own NICs must have felt it.
            echo = self._echo(echoes, echo_least)
            felt = bool(echo) or not self.nics.contrast.has(*echoes)
            rises = ports.risen(metric, least)
            if (place := worst(rises, roots & (facing | felt))) is not None:
                port = ports.parts[place]
                traces = ports.traces(port, metric, "net_tx")
                evidence: Evidence = [*traces, *echo, *self._drop_reasons(port)]
                yield self._blame(cause, port, symptom.format(f"{rises[place]:,.0f}"), evidence)

    def _echo(self, metrics: tuple[str, ...], least: float) -> list[Trace]:
        for metric in metrics:
            if (place := worst(self.nics.risen(metric, least, 3), self._used)) is not None:
                return self.nics.traces(self.nics.parts[place], metric)
        return []

    def _drop_reasons(self, port: Part) -> list[Remark]:
        events = self._case.context.events(["wjh_drop"], *self._case.during, [port.host])
        firsts = {
            event["fields"].get("reason"): event["time"]
            for event in reversed(events)
            if event["entity"] == port.name
        }
        return [
            Remark(Component.of(port), time, f"{port.name} gave the reason for drops: {reason}")
            for reason, time in list(firsts.items())[:3]
        ]

    def _seen_from_nics(self) -> Iterator[Suspect]:
        """What the NICs alone can tell, for a port that sends no counters of its own."""
        nics, blind = self.nics, np.isnan(self.ports.during("ecn_marked"))
        is_blind = 2 * blind.sum() >= len(blind)
        paused = nics.pausing("rx")
        if (place := worst(paused, self._used & (paused >= self._least_pause))) is not None:
            count = and_more(paused >= PAUSED, "NIC")
            clause = f"the fabric kept pausing {nics.parts[place].name}{count}"
            clause += ", for a switch's fault or another NIC's storm"
            yield Suspect("backpressure", None, clause, nics.pause_trace(nics.parts[place], "rx"))
            return
        for cause, metric, least, what in (
            ("buffer_drops", "out_of_sequence", DROPS / 2, "packets were lost on the way to"),
            ("congestion", "ecn_marked", MARKS, "a congested switch marked the packets for"),
            ("congestion", "xmit_wait", WAITS, "a congested switch withheld credits from"),
        ):
            rises = nics.risen(metric, least) * self._used
            if (place := worst(rises)) is None:
                continue
            nic, hit = nics.parts[place], rises >= rises[place] / 4
            own = self.ports.among(self._peers(nic))
            if not is_blind and own.any() and not blind[own].any():
                continue
            clause = f"{what} {nic.name}{and_more(hit, 'NIC')}"
            found = Suspect(cause, None, clause, nics.traces(nic, metric, "net_rx"))
            # With no sign of a full queue, a bad cable would look the same; so would a storm,
            # where pauses are not counted or, on InfiniBand, spread as a lack of credits.
            is_full = metric != "out_of_sequence" or nics.risen("ecn_marked", MARKS / 20, 2)[place]
            counts_pauses = nics.contrast.has("pause_rx", "pause_rx_time")
            may_be_storm = metric == "xmit_wait" or not counts_pauses
            if may_be_storm:
                found = found._replace(clause=f"{clause}, as it would in another NIC's storm too")
            # No port is named: a link between switches may carry the traffic of just one NIC too.
            yield found._replace(cause="network") if may_be_storm or not is_full else found

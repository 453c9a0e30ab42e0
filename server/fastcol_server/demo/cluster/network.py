"""What the NICs and switch ports count, healthy and under each fault."""

import numpy as np

from fastcol_server.demo.cluster.scenario import Fault, Scenario
from fastcol_server.demo.cluster.wiring import Floats, Integers

MIB_IN_GBIT = 1e9 / 8 / 2**20
PAUSE_FRAMES_IN_S = 24_000  # to hold a 400 Gb/s link all the time, each renewed at half its length
BUFFER_KIB = 16_000


class Network:
    """Rates a second, by cable end and time."""

    def __init__(
        self,
        setup: Scenario,
        times: Integers,
        load: Floats,
        saving: Floats,
        rng: np.random.Generator,
    ) -> None:
        self._wiring = wiring = setup.wiring
        self._times, shape = times, (len(wiring.ends), len(times))
        traits = np.random.default_rng(setup.seed)
        self.gbits = np.repeat(wiring.gbits[:, None], len(times), 1)
        self.load, bursts = np.zeros(shape), np.zeros(shape)
        for end in (0, 1):
            self.load[wiring.nics + end] = load[:, None]
            bursts[wiring.nics + end] = saving[:, None]
        crossing, leaving = load / wiring.pod_size, np.zeros((wiring.pods, len(times)))
        for run in setup.runs:
            crossing[run.hosts] *= len(wiring.pods_of(run.hosts)) > 1
        np.add.at(leaving, np.arange(len(load)) // wiring.pod_size, crossing)
        for end in (0, 1):
            self.load[wiring.uplinks + end] = 0.02 + leaving[:, None, None] / 2

        def usual(median: float, spread: float) -> Floats:
            """Some ports always have much more than others, and checkpoints come as a flood."""
            level = median * traits.lognormal(0, spread, (shape[0], 1))
            return level * (self.load / 0.3 + 8 * bursts) * rng.lognormal(0, 0.6, shape)

        self.pausing = np.minimum(
            0.3, usual(0.0005, 1.3)
        )  # the share of time that it stops its peer
        self.marks = usual(300, 1.4) * ~wiring.is_nic[:, None]
        self.marked, self.slowed = np.zeros(shape), np.zeros(shape)  # of NICs: received, and obeyed
        self.marked[wiring.nics] = self.marks[wiring.nics + 1]
        self.slowed[wiring.nics] = np.roll(self.marked[wiring.nics], 1, 0) / 10
        self.errors = usual(0.05, 1.5) * (traits.random((shape[0], 1)) < 0.03)
        self.drops = 5.0 * (rng.random(shape) < 0.001 * setup.quirks) * ~wiring.is_nic[:, None]
        self.gaps, self.resends = self.errors + self.drops[self.peers], usual(0.002, 1)
        self.downs, self.stalls = np.zeros(shape), np.zeros(shape)
        for number, fault in enumerate(setup.faults):
            self._on = fault.active(times) * rng.lognormal(0, 0.25, len(times))
            self._traits = np.random.default_rng([setup.seed, number, 1])
            if self._on.any() and (inject := getattr(self, f"_{fault.scenario}", None)):
                inject(fault)
        self.pausing = np.minimum(1, self.pausing)

    @property
    def peers(self) -> Integers:
        return np.arange(len(self.load)) ^ 1

    def of_ends(self) -> dict[str, Floats]:
        sent = np.minimum(self.load * self._wiring.gbits[:, None], self.gbits) * MIB_IN_GBIT
        return {
            "net_tx": sent,
            "net_rx": sent[self.peers],
            "link_rate": self.gbits,
            "link_downs": self.downs,
            "rx_errors": self.errors,
        }

    def of_nics(self) -> dict[str, Floats]:
        return {
            "ecn_marked": self.marked,
            "cnp_handled": self.slowed,
            "out_of_sequence": self.gaps,
            "sequence_errors": self.resends,
        }

    def of_nic_queues(self) -> dict[str, Floats]:
        paused = self.pausing[self.peers]
        return {
            "pause_tx_time": 1e6 * self.pausing,
            "pause_rx_time": 1e6 * paused,
            **self._frames(),
        }

    def of_switch_queues(self) -> dict[str, Floats]:
        fill = np.maximum(self.marks / (self.marks + 1e5), self.drops > 10)
        return {
            **self._frames(),
            "ecn_marked": self.marks,
            "tx_discards": self.drops,
            "queue_peak": BUFFER_KIB * fill,
            "watchdog_storms": self.stalls,
        }

    def _frames(self) -> dict[str, Floats]:
        frames = PAUSE_FRAMES_IN_S * self.pausing
        return {"pause_tx": frames, "pause_rx": frames[self.peers]}

    def _add(self, rates: Floats, ends: Integers | int, level: float, least: float = 1) -> None:
        """Each end gets its own part of the level, from `least` to all."""
        ends = np.ravel(ends)
        rates[ends] += level * self._traits.uniform(least, 1, (len(ends), 1)) * self._on

    def _receivers(self, fault: Fault) -> Integers:
        """The job's NICs whose incoming traffic passes the fault."""
        wiring, end = self._wiring, fault.ends[0]
        if wiring.is_nic[end & ~1]:
            return np.array([end & ~1])
        hosts = fault.run.hosts
        near = hosts // wiring.pod_size == fault.host // wiring.pod_size
        found: Integers = wiring.nics[hosts[near if end % 2 else ~near], fault.rail]
        return found[: 1 + int(len(found) * fault.form)]

    def _senders(self, fault: Fault) -> Integers:
        nics = self._wiring.nics[fault.run.hosts, fault.rail]
        return np.setdiff1d(nics, self._receivers(fault))[:4]

    def _spread(self, fault: Fault, level: float, spared: tuple[int, ...]) -> None:
        """Pauses travel back along the job's rail. The queues that they hold fill, and mark."""
        wiring = self._wiring
        pods, own = wiring.pods_of(fault.run.hosts), fault.host // wiring.pod_size
        held = [wiring.nics[fault.run.hosts, fault.rail]]
        if len(pods) > 1 and not fault.contained:
            held += (
                wiring.uplinks[own, fault.rail] + 1,
                wiring.uplinks[pods[pods != own], fault.rail],
            )
        ends = np.setdiff1d(np.concatenate([one.ravel() for one in held]), spared)
        self._add(self.pausing, ends ^ 1, level, 0.4)
        self._add(self.marks, ends[~wiring.is_nic[ends]], 2e5 * level, 0.2)
        self._add(self.marked, held[0], 5e4 * level, 0)
        self._add(self.slowed, held[0], 5e3 * level, 0.2)

    def _link(self, fault: Fault) -> None:
        nic, on = fault.ends[0], fault.active(self._times)
        if fault.form < 0.35:  # it has trained at a lower width
            self.gbits[nic : nic + 2, on] /= 2 if fault.loss < 0.4 else 4
            self._add(self.marks, nic + 1, 1e5)
            self._add(self.marked, nic, 1e5)
            self._add(self.slowed, self._senders(fault), 1e4, 0.2)
            self._spread(fault, 0.05, (nic,))
            return
        errors = 10 ** (0.7 + 2.5 * fault.strength)
        hears = nic + (fault.form < 0.6)  # dirt spoils one direction
        self._add(self.errors, hears, errors)
        losers = np.array([nic]), self._senders(fault)[:1]
        self._add(self.gaps, losers[hears != nic], errors)
        self._add(self.resends, losers[hears == nic], errors)
        if fault.form > 0.85:
            self.downs[nic : nic + 2] += on / 60

    def _storm(self, fault: Fault) -> None:
        nic, share = fault.ends[0], fault.loss + (0.95 - fault.loss) * fault.strength
        self._add(self.pausing, nic, share)
        self._add(self.marks, nic + 1, 2e5 * share)
        self._spread(fault, share, (nic,))
        if share > 0.7:
            self._add(self.stalls, nic + 1, 0.1)
            self._add(self.drops, nic + 1, 2000)
            self._add(self.resends, self._senders(fault), 50, 0.2)

    def _deadlock(self, fault: Fault) -> None:
        cycle = np.array(fault.ends)
        self._add(self.pausing, cycle ^ 1, fault.loss)
        self.load[cycle[:, None], fault.active(self._times)] *= 1 - fault.loss
        # Nothing waits on the cycle's other directions.
        self._spread(fault, fault.loss, (*fault.ends, *(cycle ^ 1).tolist()))
        if fault.form >= 0.4:
            self._add(self.stalls, cycle[: 1 + int(4 * fault.strength)], 0.2)
            self._add(self.drops, cycle[: 1 + int(4 * fault.strength)], 3000)
            self._add(self.resends, self._wiring.nics[fault.run.hosts, fault.rail], 30, 0)

    def _congestion(self, fault: Fault, marks: float | None = None) -> None:
        port, marks = fault.ends[0], marks or 10 ** (4.5 + 1.5 * fault.strength)
        self.load[port, fault.active(self._times)] = 0.97
        self._add(self.marks, port, marks)
        receivers, senders = self._receivers(fault), self._senders(fault)
        self._add(self.marked, receivers, marks / len(receivers), 0.3)
        self._add(self.slowed, senders, marks / 10 / max(1, len(senders)), 0.3)
        self._spread(fault, 0.04 * fault.form, (port,))

    def _drops(self, fault: Fault) -> None:
        self._congestion(fault, 10 ** (3 + 2 * fault.form))
        drops, receivers = 10 ** (1.3 + 2.4 * fault.strength), self._receivers(fault)
        self._add(self.drops, fault.ends[0], drops)
        self._add(self.gaps, receivers, drops / len(receivers), 0.3)
        self._add(self.resends, self._senders(fault), drops / 4, 0.3)

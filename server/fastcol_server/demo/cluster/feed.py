"""Turns a scenario into the batches of its agents and switches: readings, and no causes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from fastcol.metrics import BY_NAME, MISSING, Kind
from fastcol.wire._packed import pack
from fastcol.wire.records import Batch, Event, Hold, Job, Member, Record, Samples, Source
from fastcol_server.demo.cluster.network import Network
from fastcol_server.demo.cluster.scenario import Run, Scenario
from fastcol_server.demo.cluster.training import train, xid_of
from fastcol_server.demo.cluster.wiring import LOSSLESS_CLASS, RAILS, Floats, Integers
from fastcol_server.demo.fleet import H100, gpu_uuids, host_labels

CLUSTER = "sim-training"

RecordsBySender = defaultdict[str, list[Record]]


class FabricFeed:
    """Calls must follow each other in time, at multiples of `tick_s`, since counters count on."""

    def __init__(self, setup: Scenario, tick_s: int = 10) -> None:
        self.setup, self.tick_s = setup, tick_s
        self._rng = np.random.default_rng(setup.seed)
        self._counts: dict[tuple[str, str], Floats] = {}
        self._shown: dict[tuple[str, str], Floats] = {}

    def cabling(self, uuids: Sequence[Sequence[str]], since: int) -> RecordsBySender:
        wiring, records_of = self.setup.wiring, RecordsBySender(list)
        for end in range(0, len(wiring.ends), 2):
            if wiring.is_nic[end] or "switches" not in self.setup.lacks:
                records_of[wiring.ends[end][0]].append(wiring.cable(end, since))
        for number, host in enumerate(wiring.hosts):
            records_of[host] += wiring.slotted(number, uuids[number], since)
        return records_of

    def batches(self, records_of: RecordsBySender) -> Iterator[Batch]:
        hosts = set(self.setup.wiring.hosts)
        for sender, records in records_of.items():
            yield Batch(sender, Source.AGENT if sender in hosts else Source.SCRAPE, records)

    def count(
        self, records_of: RecordsBySender, times: Integers, load: Floats, saving: Floats
    ) -> None:
        setup, wiring = self.setup, self.setup.wiring
        network = Network(setup, times, load, saving, self._rng)
        links = network.of_ends()
        tables = [("nic", True, links | network.of_nics())]
        if "nic_pauses" not in setup.lacks:
            tables.append(("queue", True, network.of_nic_queues()))
        if "switches" not in setup.lacks:
            tables += ("port", False, links), ("queue", False, network.of_switch_queues())
        for kind, of_nics, rates in tables:
            ends = np.flatnonzero(wiring.is_nic == of_nics).tolist()
            tail = f"/{LOSSLESS_CLASS}" * (kind == "queue")
            names = [(wiring.ends[end][0], wiring.name(end) + tail) for end in ends]
            chosen = {name: values[ends] for name, values in rates.items()}
            self._tabulate(
                records_of, kind, names, times, chosen, 0 if of_nics else setup.refresh_s
            )
        if setup.lacks.isdisjoint(("switches", "wjh")):
            for end, at in np.argwhere((network.drops > 10) & (times % 30 == 0)).tolist():
                fields = {"reason": "Tail drop", "reason_id": 503, "class": LOSSLESS_CLASS}
                event = Event(
                    *("port", wiring.name(end), int(times[at]), "wjh_drop", "503"),
                    {**fields, "count": int(30 * network.drops[end, at])},  # type: ignore[dict-item]
                )
                records_of[wiring.ends[end][0]].append(event)

    def _tabulate(
        self,
        records_of: RecordsBySender,
        kind: str,
        names: Sequence[tuple[str, str]],
        times: Integers,
        readings: Mapping[str, Floats],
        refresh_s: int = 0,
    ) -> None:
        """`names` has the sender and the entity for each row of the readings."""
        metrics = [BY_NAME[name] for name in readings if name not in self.setup.lacks]
        table = np.empty((len(names), len(metrics), len(times)), np.int64)
        for place, metric in enumerate(metrics):
            key = names[0][1], metric.name
            values = readings[metric.name].reshape(len(names), -1)
            absent = np.isnan(values)
            if metric.kind == Kind.COUNTER:
                steps = np.where(absent, 0, values * self.tick_s)
                values = self._counts.get(key, 0) + steps.cumsum(1) - steps
                self._counts[key] = values[:, -1:] + steps[:, -1:]
            if refresh_s > self.tick_s:  # between refreshes a switch repeats itself
                fresh = np.where(times % refresh_s < self.tick_s, 1 + np.arange(len(times)), 0)
                known = np.hstack([self._shown.get(key, values[:, :1]), values])
                values = known[:, np.maximum.accumulate(fresh)]
                self._shown[key] = values[:, -1:]
            stored = np.clip(np.nan_to_num(values) * metric.scale, metric.low, metric.high)
            table[:, place] = np.where(absent, MISSING, np.rint(stored).astype(np.int64))
        for silent, start, end in self.setup.gaps:
            rows = [row for row, (sender, _) in enumerate(names) if sender == silent]
            table[rows, :, slice(*np.searchsorted(times, (start, end)))] = MISSING
        ids, start, count = [metric.id for metric in metrics], int(times[0]), len(times)
        for (sender, name), columns in zip(names, table, strict=True) if ids else ():
            packed = pack(columns.ravel().data, count)
            records_of[sender].append(Samples(kind, name, start, self.tick_s, count, ids, packed))


class Feed(FabricFeed):
    def __init__(self, setup: Scenario, tick_s: int = 10) -> None:
        super().__init__(setup, tick_s)
        self._uuids = [gpu_uuids(host) for host in setup.wiring.hosts]

    def inventory(self, since: int) -> Iterator[Batch]:
        wiring, records_of = self.setup.wiring, self.cabling(self._uuids, since)
        for number, host in enumerate(wiring.hosts):
            site = {"cluster": CLUSTER, "rack": f"pod{number // wiring.pod_size + 1:02d}"}
            records_of[host] += host_labels(host, self._uuids[number], H100, site, since)
        return self.batches(records_of)

    def play(self, start: int, end: int) -> Iterator[Batch]:
        setup, hosts, records_of = self.setup, self.setup.wiring.hosts, RecordsBySender(list)
        times = np.arange(start, end, self.tick_s)
        training = train(setup, times, self._rng)
        if "nccl" in setup.lacks:
            del training.gpus["nccl_time"], training.gpus["nccl_ops"]
        gpus = [(host, uuid) for host, own in zip(hosts, self._uuids, strict=True) for uuid in own]
        self._tabulate(records_of, "gpu", gpus, times, training.gpus)
        self._tabulate(records_of, "host", [(host, host) for host in hosts], times, training.hosts)
        self.count(records_of, times, training.load, training.saving)
        for run in setup.runs:
            if run.start < end and run.end >= start:
                self._report(records_of, run, start, end)
        for fault in setup.faults:
            if fault.scenario == "xid" and start <= fault.start < end and "xid" not in setup.lacks:
                uuid = self._uuids[fault.host][fault.rail]
                event = Event("gpu", uuid, fault.start, "xid", "", {"xid": xid_of(fault)})
                records_of[hosts[fault.host]].append(event)
        # A remapped row is routine, and costs a job nothing.
        routine = self._rng.random((len(gpus), len(times))) < self.tick_s / 5e6
        for gpu, at in np.argwhere(routine & setup.quirks).tolist():
            host, uuid = gpus[gpu]
            records_of[host].append(Event("gpu", uuid, int(times[at]), "xid", "", {"xid": 63}))
        return self.batches(records_of)

    def _report(self, records_of: RecordsBySender, run: Run, start: int, end: int) -> None:
        wiring, until = self.setup.wiring, min(end, run.end)
        fields = {"cluster": CLUSTER, "scheduler": "simulated", "name": f"pretrain-{run.id}"}
        fields |= {"user": f"sim-user{int(run.id) % 4 + 1:02d}", "account": "sim-language"}
        times = {"start": run.start, "end": run.end if run.end <= end else None}
        for place, number in enumerate(run.hosts.tolist()):
            records, uuids = records_of[wiring.hosts[number]], self._uuids[number]
            holds = [Hold("gpu", uuid, run.start, until, 1) for uuid in uuids]
            records.append(Job(run.id, until, {**fields, **times}, {}, holds))
            if start <= run.start and "nccl" not in self.setup.lacks:
                for rail, uuid in enumerate(uuids):
                    ranks = place * RAILS + rail, len(run.hosts) * RAILS
                    nics = [wiring.name(wiring.nics[number, rail])]
                    records.append(Member(uuid, run.start, f"sim{run.id}", *ranks, nics, run.id))

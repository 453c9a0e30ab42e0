"""Seeded random sites: what their agents and scheduler send, and the truth behind it."""

import random
from itertools import pairwise

import numpy as np

from fastcol.metrics import BY_NAME
from fastcol.wire.records import Hold, Job, Labels, Outage, Samples, Source, Status
from tests.app.reference import Attempt, Device, SiteReference
from tests.rig import T0

HOUR = 3600
# Across midnight in India, which is on the half hour, and then in UTC.
START, END = T0 + 17 * HOUR, T0 + 25 * HOUR
ZONES = ("UTC", "Asia/Kolkata", "Europe/Moscow")
USERS = {"u1": "vision", "u2": "vision", "u3": "speech", "u4": "physics"}
# Model, cluster, GPUs, seconds between samples, and who tells of its jobs.
HOSTS = {
    "h1": ("H100", "north", 3, 1, "both"),
    "h2": ("H100", "south", 2, 1, "agent"),
    "a1": ("A100", "north", 2, 10, "scheduler"),
    "a2": ("A100", "north", 2, 10, "scheduler"),
    "m1": ("H100", "south", 1, 1, "agent"),
    "cloud": ("L40S", "south", 1, 1, "both"),
}
INSTANCES = {"1/3g.40gb": 3 / 7, "5/2g.20gb": 2 / 7}


class RandomSite:
    """`sent` has (record, host, source), in an order in which much arrives late or twice."""

    def __init__(self, seed):
        self.chance, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self.truth, self.sent = SiteReference(START, END), []
        for host in HOSTS:
            self._host(host)
        self._jobs_on(["a1", "a2"])
        for host in ("h1", "h2", "m1", "cloud"):
            self._jobs_on([host])
        self.sent += self.chance.sample(self.sent, 20)
        self.chance.shuffle(self.sent)

    def _range(self, longest_s, start=START, end=END):
        begin = self.chance.randrange(start, end - 60)
        return begin, min(end, begin + self.chance.randint(60, longest_s))

    def _host(self, host):
        model, cluster, count, interval, _ = HOSTS[host]
        start, end = START, END
        if host == "cloud":
            start, end = (
                START + 30 * self.chance.randrange(200),
                END - 30 * self.chance.randrange(200),
            )
            self.sent.append((Status(end, {"state": "stopped"}), host, Source.AGENT))
        gaps = [self._range(2000, start + 60, end - 60) for _ in range(self.chance.randrange(3))]
        for index in range(count):
            uuid = f"GPU-{host}-{index}"
            labels = {"gpu": str(index), "model": model, "cluster": cluster}
            device = Device(labels | {"host": host, "uuid": uuid}, start, end)
            metrics = ["power", "mem_used"]
            metrics += ["gpu_util"] * (host != "m1") + ["sm_active"] * host.startswith("h")
            self._device("gpu", device, metrics, interval, gaps)
            for name, fraction in INSTANCES.items() if host == "m1" else ():
                own = {"uuid": f"{uuid}/{name}", "parent": uuid, "profile": name[2:]}
                instance = Device(device.labels | own, start, end, uuid, fraction)
                self._device("mig", instance, ["sm_active", "mem_used"], interval, gaps)
        for _ in range(self.chance.randrange(3)):
            outage = self._range(3 * HOUR, start, end)
            self.truth.outages.append((host, *outage))
            self.sent.append((Outage(host, *outage, "drained", ""), "sinfo", Source.SCRAPE))

    def _device(self, kind, device, metrics, interval, gaps):
        host, uuid = device.labels["host"], device.labels["uuid"]
        self.truth.devices[uuid] = device
        labels = {
            name: text for name, text in device.labels.items() if name not in ("host", "uuid")
        }
        self.sent.append((Labels(kind, uuid, device.start, labels), host, Source.AGENT))
        times = np.arange(device.start, device.end, interval)
        # A load that holds for minutes, with noise, so that who ran when makes a difference.
        levels = self._numbers.choice([0.02, 0.3, 0.6, 0.9], 1 + len(times) * interval // 700)
        load = levels[(times - device.start) // 700] + self._numbers.random(len(times)) / 10
        most = {"power": 700, "mem_used": 19_000, "gpu_util": 100, "sm_active": 80}
        columns = [(load * most[name] * BY_NAME[name].scale).astype(int) for name in metrics]
        is_lost = np.any([(a <= times) & (times < b) for a, b in [(0, 0), *gaps]], axis=0)
        cuts = sorted({0, len(times), *self.chance.sample(range(len(times)), 12)})
        for a, b in pairwise(sorted({*cuts, *range(0, len(times), 3000)})):
            values = [np.where(is_lost[a:b], None, column[a:b]).tolist() for column in columns]
            record = Samples(kind, uuid, int(times[a]), interval, b - a, metrics, values)
            self.truth.add(record, Source.AGENT)
            self.sent.append((record, host, Source.AGENT))

    def _jobs_on(self, hosts):
        """Time is cut into turns. In each, the hosts' devices are dealt out afresh."""
        chance, teller = self.chance, HOSTS[hosts[0]][-1]
        devices = {
            uuid: device
            for uuid, device in self.truth.devices.items()
            if device.labels["host"] in hosts and (device.parent or hosts != ["m1"])
        }
        start, end = next(iter(devices.values()))[1:3]
        requeued = None
        for begin, until in pairwise(sorted({start, end, *chance.sample(range(start, end), 7)})):
            free = chance.sample(list(devices), len(devices))
            while free and until - begin > 400 and chance.random() < 0.85:
                taken = [free.pop() for _ in range(chance.randint(1, len(free)))]
                shares = [1]
                if teller == "agent" and chance.random() < 0.4:
                    shares = chance.choice([[0.5, 0.5], [0.25], [1, 1], [0.5, 1, 1]])
                for share in shares:
                    times = begin + chance.randrange(60, 150), until - chance.randrange(60, 150)
                    attempt = self._attempt(requeued, *times, dict.fromkeys(taken, share))
                    restarts = sum(a.labels == attempt.labels for a in self.truth.attempts) - 1
                    self._tell(attempt, teller, restarts)
                    requeued = None
            if self.truth.attempts and self.truth.attempts[-1].start > begin:
                requeued = chance.choice([None, None, self.truth.attempts[-1].labels])

    def _attempt(self, labels, start, end, shares):
        user = self.chance.choice(list(USERS))
        new = {"job": str(100 + len(self.truth.attempts)), "user": user, "account": USERS[user]}
        self.truth.attempts.append(Attempt(labels or new, start, end, shares))
        return self.truth.attempts[-1]

    def _tell(self, attempt, teller, restarts):
        job, start, end = attempt.labels["job"], attempt.start, attempt.end
        fields = {"start": start, "end": end, "attempt": restarts}
        fields |= {name: attempt.labels[name] for name in ("user", "account")}
        devices = [self.truth.devices[uuid] for uuid in attempt.shares]
        if teller != "scheduler":
            holds = [
                Hold("mig" if device.parent else "gpu", uuid, start, end, share)
                for device, (uuid, share) in zip(devices, attempt.shares.items(), strict=True)
            ]
            host = devices[0].labels["host"]
            self.sent.append((Job(job, end, fields, {}, holds), host, Source.AGENT))
        if teller != "agent":
            hosts = {}
            for device in devices:
                hosts.setdefault(device.labels["host"], []).append(int(device.labels["gpu"]))
            is_whole = all(len(own) == HOSTS[host][2] for host, own in hosts.items())
            hosts = dict.fromkeys(hosts) if is_whole or teller == "both" else hosts
            fields = fields | {"gpus": len(devices), "state": "COMPLETED"}
            self.sent.append((Job(job, end, fields, hosts), "sacct", Source.FILE))

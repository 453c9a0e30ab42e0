"""The map of a simulated two-level fabric, and what decoding a switch's counters costs."""

import gc
import statistics
import time

from fastcol.wire.records import Batch, Hold, Job, Labels, Links, Member, Samples, Source
from fastcol_server.app.features import FEATURES
from fastcol_server.core.folder.folder import Folder
from fastcol_server.core.ingest.pipeline import Pipeline
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.core.query.all_endpoints import all_endpoints
from fastcol_server.features.fabric.fabric_map import fabric_map
from fastcol_server.features.fabric.switches.switch import Switch
from fastcol_server.features.jobs.placement import place
from fastcol_server.features.jobs.tables.jobs import Jobs

RAILS, DOWNLINKS, CLASSES, PORTS = 8, 32, 8, 64
ROWS, EVERY_S = 60, 10


def counted(kind, name, start, metric):
    return Samples(kind, name, start, EVERY_S, ROWS, [metric], [list(range(0, 7 * ROWS, 7))])


def batches(gpus, start):
    """Each rail of 32 hosts has a leaf, with as many uplinks. One job has a quarter of the GPUs."""
    end, switches = start + ROWS * EVERY_S, {}
    for number in range(gpus // RAILS):
        host, records, holds = f"node{number}", [], []
        for rail in range(RAILS):
            uuid, nic = f"GPU-{host}-{rail}", f"{host}/mlx5_{rail}/1"
            leaf, slot = number // DOWNLINKS * RAILS + rail, number % DOWNLINKS
            down, up = f"leaf{leaf}/down{slot}", f"leaf{leaf}/up{slot}"
            spine = f"spine{slot}-{leaf // PORTS}/down{leaf % PORTS}"
            records += [
                Labels("gpu", uuid, start, {"gpu": str(rail)}),
                counted("gpu", uuid, start, "gpu_util"),
                counted("nic", nic, start, "net_tx"),
                Links("gpu", uuid, start, "pci", [("nic", nic)]),
                Links("nic", nic, start, "lldp", [("port", down)]),
                Links("port", up, start, "cabling", [("port", spine)]),
            ]
            for port in down, up, spine:
                switches.setdefault(port.partition("/")[0], []).append(port)
            if (rank := number * RAILS + rail) < gpus // 4:
                holds.append(Hold("gpu", uuid, start, end, 1))
                records.append(Member(uuid, start, "world", rank, gpus // 4, [nic]))
        if holds:
            records.append(Job("1", end, {"start": start, "end": end}, {}, holds))
        yield Batch(host, Source.AGENT, records)
    for switch, ports in switches.items():
        queues = (f"{port}/{one}" for port in ports for one in range(CLASSES))
        records = [counted("port", port, start, "net_tx") for port in ports]
        records += (counted("queue", queue, start, "pause_rx") for queue in queues)
        yield Batch(switch, Source.SCRAPE, records)


def cpu_ms(work, runs=1):
    times = []
    for _ in range(runs):
        began = time.process_time()
        work()
        times.append(1000 * (time.process_time() - began))
    return statistics.median(times)


def reading(planner, period, runs, report):
    catalog, questions = planner.catalog, all_endpoints(FEATURES)
    report.figure(
        "CPU to load all labels, after a change (ms)", cpu_ms(catalog.entities.label_index)
    )
    directory = catalog.entities.label_index()
    report.note(f"simulated: {len(directory.spans):,} GPUs, NICs, ports and queues")
    build = cpu_ms(lambda: fabric_map(catalog, directory))
    report.figure("CPU to build the map, after a change (ms)", build)

    def routes():
        jobs = catalog[Jobs].running(EVERYTHING, *period, {"job": ["1"]})
        pieces = place(catalog[Jobs], directory, jobs, *period).pieces
        found = fabric_map(catalog, directory).routes(directory, pieces)
        assert found and all(route.rank is not None and route.paths[0].port for route in found)

    def ask(name, **parameters):
        pairs = [("from", str(period[0])), ("to", str(period[1])), *parameters.items()]
        return lambda: questions[name].ask(planner, EVERYTHING, pairs)

    of_job = {"where": "job=1", "step": "total"}
    for title, work in {
        "the job's ranks, NICs and ports": routes,
        "gpu_util of the job by GPU": ask("query", metric="gpu_util", by="uuid", **of_job),
        "pause_rx of the job by port": ask("query", metric="pause_rx", by="port", **of_job),
        "pause_rx of the job by rank": ask("query", metric="pause_rx", by="rank", **of_job),
        "the GPU behind a port": ask("query", metric="gpu_util", where="port=leaf0/down0"),
        "the worst ports": ask("fabric"),
        "the whole map": ask("map"),
    }.items():
        report.figure(f"CPU for {title} (ms)", cpu_ms(work, runs))


def decoding(report):
    from pygnmi.spec.v080 import gnmi_pb2 as pb

    from fastcol_server.features.fabric.switches.gnmi import found_in_notification
    from tests.fabric.target import leaf

    ports = [f"Ethernet{number}" for number in range(PORTS)]
    counters = {f"SAI_PORT_STAT_UNUSED_{number}": "0" for number in range(90)}
    counters |= {f"SAI_PORT_STAT_PFC_{c}_{w}_PKTS": "5" for c in range(8) for w in ("RX", "TX")}
    queue = {f"SAI_QUEUE_STAT_{name}": "5" for name in ("BYTES", "DROPPED_PACKETS", "PACKETS")}
    queues = {f"{port}:{one}": queue for port in ports for one in range(CLASSES)}
    path = "qos/interfaces/interface[interface-id={}]/output/queues/queue[name={}]/state/{}"
    names = "transmit-octets", "transmit-pkts", "dropped-pkts", "ecn-marked-pkts", "max-queue-len"
    rounds = {
        "SONiC": [
            leaf("COUNTERS/Ethernet*", dict.fromkeys(ports, counters)),
            leaf("COUNTERS/Ethernet*/Queues", queues),
        ],
        "OpenConfig": [
            leaf(path.format(port, one, name), 5)
            for port in ports
            for one in range(CLASSES)
            for name in names
        ],
    }
    for title, updates in rounds.items():
        data, switch = pb.Notification(update=updates).SerializeToString(), Switch("s", EVERY_S)
        times = iter(range(2**30, 2**31, EVERY_S))

        def one_round(data=data, switch=switch, times=times):
            now = next(times)
            switch.take(found_in_notification(pb.Notification.FromString(data)), now, now)
            return [batch.encode() for batch in switch.batches(now)]

        report.figure(f"CPU for one round of {PORTS} ports, {title} (ms)", cpu_ms(one_round, 9))


def run(args, folder, report):
    gpus, start = args.dashboard_gpus, int(time.time()) // 3600 * 3600 - 7200
    report.section(f"The map of {gpus:,} GPUs, with a job on {gpus // 4:,}")
    gc.set_threshold(100_000)  # as the server's processes do
    data = Folder(folder / "data", FEATURES)
    with data.writing("a benchmark") as (catalog, store):
        pipeline = Pipeline(catalog, store)
        for answer in pipeline.submit([batch.encode() for batch in batches(gpus, start)]):
            answer.raise_unless_stored()
        store.seal_all()
    with data.reading() as planner:
        reading(planner, (start, start + ROWS * EVERY_S), min(args.runs, 5), report)
    decoding(report)

"""A small fabric that tests fill by hand. Times are seconds from T0."""

from fastcol.wire.records import Links, Member, Samples, Source
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.features.fabric.fabric_map import fabric_map
from fastcol_server.features.jobs.placement import place
from fastcol_server.features.jobs.tables.jobs import Jobs
from tests.rig import T0

END = 1200


def links(kind, entity, via, *peers, time=0):
    far = {"gpu": "nic", "nic": "port"}.get(kind)
    named = [peer if isinstance(peer, tuple) else (far, peer) for peer in peers]
    return Links(kind, entity, T0 + time, via, named)


def member(gpu, rank, ranks=4, nics=(), time=10, communicator="world", job=None):
    return Member(gpu, T0 + time, communicator, rank, ranks, list(nics), job)


def count(site, kind, name, start=0, end=END, **rates):
    """Counters that rise steadily, by so much a second."""
    times = range(start, end + 1, 30)
    columns = [[rate * time for time in times] for rate in rates.values()]
    record = Samples(kind, name, T0 + start, 30, len(times), list(rates), columns)
    site.send(record, host=name.partition("/")[0], source=Source.SCRAPE)


def wire(site):
    """GPU g of host n has the NIC mlx5_g, which is on port En of leafg; each leaf has an uplink."""
    for n in 1, 2:
        for g in 0, 1:
            nic, port = f"n{n}/mlx5_{g}/1", f"leaf{g}/E{n}"
            site.gpu(g, 0, END, host=f"n{n}", temp=10 * n + g)
            pci, lldp = links("gpu", f"GPU-n{n}-{g}", "pci", nic), links("nic", nic, "lldp", port)
            site.send(pci, lldp, host=f"n{n}")
            count(site, "nic", nic, net_tx=10 * n + g, cnp_sent=n)
            count(site, "port", port, net_rx=10 * n + g)
            count(site, "queue", f"{port}/3", pause_rx=100 * n + g)
    for g in 0, 1:
        site.send(links("port", f"leaf{g}/U1", "cabling", ("port", f"spine/D{g}")), host="cabling")


def the_map(site):
    return fabric_map(site.catalog, site.catalog.entities.label_index())


def routes(site, job):
    directory, period = site.catalog.entities.label_index(), (T0, T0 + END)
    running = site.catalog[Jobs].running(EVERYTHING, *period, {"job": [job]})
    pieces = place(site.catalog[Jobs], directory, running, *period).pieces
    found = the_map(site).routes(directory, pieces)
    return {route.gpu.labels["uuid"]: route for route in found}


def peers(site, kind, name):
    fabric = the_map(site)
    found = fabric.links(fabric.part(kind, name), T0, T0 + END)
    return sorted((one.start - T0, one.end - T0, one.peer.name, one.via) for one in found)

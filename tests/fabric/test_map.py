"""Links and members, from the wire to the map."""

import random

import pytest

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.wire.frames import FrameType
from fastcol.wire.records import Batch, Labels, Samples, Source
from fastcol_server.core.ingest.binding import Hosts, bind
from tests.fabric.fabric import END, count, links, member, peers, routes, the_map, wire
from tests.rig import T0
from tests.site import Site, sighting

NIC = "n1/mlx5_0/1"


def test_a_job_leads_to_its_ranks_nics_ports_and_queues(site):
    wire(site)
    site.deliver(sighting("1", 0, 600, gpus=(0, 1)))
    site.send(member("GPU-n1-0", 2), member("GPU-n1-0", 0, 2, communicator="pair"), member(1, 3))
    found, fabric = routes(site, "1"), the_map(site)
    assert {uuid: route.rank for uuid, route in found.items()} == {"GPU-n1-0": 2, "GPU-n1-1": 3}
    [path] = found["GPU-n1-1"].paths
    assert (path.nic.name, path.port.name) == ("n1/mlx5_1/1", "leaf1/E1")
    assert path[2:] == (T0, T0 + 600, "pci", "lldp")
    assert list(fabric.queues(path.port)) == ["3"]
    [uplink] = fabric.uplinks(path.port.host, T0, T0 + END)
    assert (uplink.part.name, uplink.peer.name) == ("leaf1/U1", "spine/D1")
    [(row, *_)] = fabric.gpus(path.port, T0, T0 + END)
    assert site.catalog.entities.label_index().spans[row].labels["uuid"] == "GPU-n1-1"


def test_the_nics_that_a_job_used_hold_for_that_job_alone(site):
    wire(site)
    site.deliver(sighting("1", 0, 600), sighting("2", 600, 900), sighting("3", 900, END))
    site.send(member(0, 0, nics=["mlx5_1/1"]), member(0, 0, nics=[NIC]))
    site.send(member(0, 1, time=5000, job="3"))  # from a log with no times
    first, second, third = (routes(site, job)["GPU-n1-0"] for job in "123")
    assert [(p.port.name, p.nic_via) for p in first.paths] == [
        ("leaf0/E1", "nccl"),
        ("leaf1/E1", "nccl"),
    ]
    assert (second.rank, [p.nic_via for p in second.paths], third.rank) == (None, ["pci"], 1)


def test_links_hold_for_their_time_in_any_order_of_arrival(tmp_path):
    records = [
        links("nic", NIC, "lldp", "a/1", time=100),
        links("nic", NIC, "lldp", "b/1", "c/1", time=300),
        links("nic", NIC, "lldp", time=900),
        links("nic", NIC, "cabling", time=0),
        links("nic", NIC, "cabling", "d/1", time=400),
        links("nic", NIC, "cabling", time=500),
        links("port", "e/1", "ibnetdiscover", ("nic", NIC), time=950),
        links("port", "f/1", "ibnetdiscover", ("nic", NIC), time=1000),
    ]
    for seed in range(4):
        (tmp_path / str(seed)).mkdir()
        site = Site(tmp_path / str(seed))
        site.send(*random.Random(seed).sample(2 * records, 2 * len(records)))
        assert peers(site, "nic", NIC) == [
            (0, 100, "e/1", "ibnetdiscover"),
            (100, 300, "a/1", "lldp"),
            *((300, 400, port, "lldp") for port in ("b/1", "c/1")),
            (400, 500, "d/1", "cabling"),
            *((500, 900, port, "lldp") for port in ("b/1", "c/1")),
            (900, 1000, "e/1", "ibnetdiscover"),
            (1000, END, "f/1", "ibnetdiscover"),
        ]
        site.close()


def test_names_are_matched_across_sources_once_they_are_known(site):
    guid = "e09d7303007a4bd8"
    site.send(
        links("port", "ib1/7", "ibnetdiscover", ("nic", guid), ("nic", "old/mlx5_9/1")),
        links("nic", "n1/mlx5_1/1", "lldp", "LEAF0.example.org/etp1"),
    )
    assert peers(site, "port", "ib1/7") == [(0, END, "old/mlx5_9/1", "ibnetdiscover")]
    count(site, "nic", NIC, net_tx=1)
    count(site, "port", "leaf0/Ethernet0", net_tx=1)
    site.send(Labels("nic", NIC, T0, {"guid": guid}))
    site.send(Labels("port", "leaf0/Ethernet0", T0, {"alias": "etp1"}), host="leaf0")
    assert peers(site, "port", "ib1/7") == [(0, END, NIC, "ibnetdiscover")]
    assert peers(site, "port", "leaf0/Ethernet0") == [(0, END, "n1/mlx5_1/1", "lldp")]


def test_series_are_labelled_by_their_names_and_outlast_a_restart(site):
    wire(site)
    count(site, "queue", f"{NIC}/3", pause_rx=7)
    count(site, "queue", "leaf0/Ethernet1/1/5", pause_rx=9)
    while site.store.maintain():
        pass
    site.restart()
    result = site.query("pause_rx", kind="queue", by=["host", "nic", "port", "class"])
    rates = dict(zip(result.groups, result.columns(0)["mean"][:, 0], strict=True))
    assert rates["n1", "mlx5_0/1", None, "3"] == 7
    assert rates["leaf0", None, "leaf0/Ethernet1/1", "5"] == 9
    assert {e["labels"]["host"] for e in site.ask("entities")["entities"]} == {"n1", "n2"}
    assert peers(site, "nic", NIC) == [(0, END, "leaf0/E1", "lldp")]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (links("nic", NIC, "guess", "a/1"), "'via' must be"),
        (links("host", "n1", "pci"), "only a gpu"),
        (links("gpu", 0, "pci", ("port", "a/1")), "a gpu is joined to a nic"),
        (links("nic", NIC, "lldp", *(f"a/{n}" for n in range(65))), "peers: .* <= 64"),
        (links("nic", NIC, "lldp")._replace(peers=["a/1"]), r"peers\[0\]: expected array"),
        (member(0, 4), "the rank must be"),
        (member(0, 0, nics=[5]), r"nics\[0\]: expected str"),
        (member(0, 0, time=10**7), "ahead of the server"),
    ],
)
def test_wrong_records_are_refused(site, record, cause):
    with pytest.raises(BadInput, match=cause):
        site.send(record)


def test_what_is_kept_is_bounded_and_repeats_take_no_room(site, monkeypatch):
    for name in "LINK_CHANGES", "COMMUNICATORS_IN_HOUR":
        monkeypatch.setattr(limits, name, 3)
    monkeypatch.setattr(limits, "LINKS_OF_HOST", 4)
    for time in range(10):
        site.send(links("nic", NIC, "lldp", "a/1", time=time), member(0, 0, time=time % 3))
    site.send(links("nic", NIC, "lldp", "b/1", time=20))
    for record, cause in (
        (links("nic", NIC, "lldp", "c/1", time=30), "3 changes"),
        (member(0, 0, time=3), "3 communicators"),
    ):
        with pytest.raises(BadInput, match=cause):
            site.send(record)
    with pytest.raises(BadInput, match="4 link records"):
        site.send(links("gpu", 0, "pci"), links("gpu", 1, "pci"))


@pytest.mark.parametrize(
    ("record", "allowed"),
    [
        (links("nic", NIC, "lldp", "leaf0/E2"), True),
        (links("gpu", "GPU-n1-0", "pci", NIC), True),
        (member(0, 0, nics=[NIC]), True),
        (links("nic", NIC, "cabling", "leaf0/E2"), False),
        (links("nic", "n2/mlx5_0/1", "lldp", "leaf0/E9"), False),
        (links("gpu", 0, "pci", "n2/mlx5_0/1"), False),
        (links("gpu", "GPU-n2-0", "pci", NIC, time=END - 9), False),
        (member("GPU-n2-0", 0), False),
        (member(0, 0, nics=["n2/mlx5_0/1"]), False),
        (Samples("port", "leaf9/E1", T0, 1, 1, ["net_tx"], [[1]]), False),
    ],
)
def test_a_token_for_one_host_speaks_for_that_host_alone(site, record, allowed):
    site.now = T0 + END
    wire(site)
    [answer] = site.pipeline.submit(
        [bind(Batch("n1", Source.AGENT, [record]).encode(), Hosts(["n1"]))]
    )
    assert (answer.type == FrameType.STORED) == allowed
    assert peers(site, "nic", "n2/mlx5_0/1") == [(0, END, "leaf0/E2", "lldp")]


@pytest.mark.parametrize(("learnt", "loose"), [(2, []), (300, [NIC])])
def test_the_moment_before_an_agents_first_lldp_answer_is_no_gap(site, learnt, loose):
    site.gpu(0, 0, END, temp=50)
    site.deliver(sighting("1", 0, END, gpus=(0,)))
    cable = links("nic", NIC, "lldp", "leaf0/E1", time=learnt)
    site.send(links("gpu", "GPU-n1-0", "pci", NIC), cable, host="n1")
    assert site.ask("map", where="job=1")["unmapped"]["nics_without_port"]["names"] == loose

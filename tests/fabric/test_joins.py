"""Queries through the map, and the questions that show it."""

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Event, Samples, Status
from fastcol_server.core.inventory.scope import EVERYTHING, Scope
from tests.fabric.fabric import END, count, links, member, wire
from tests.rig import T0
from tests.site import Site, sighting

ME = Scope("u1")


def own_work(site):
    """Job 1 has GPU 0 of both hosts for the first half."""
    site.now = T0 + END
    wire(site)
    for n in 1, 2:
        site.deliver(sighting("1", 0, 600, host=f"n{n}", user="u1"))
        site.send(member(0, n - 1, 2), host=f"n{n}")


def other_work(site):
    site.deliver(sighting("2", 600, END, gpus=(0, 1), user="u2"))
    site.send(member(0, 5, 8, ["mlx5_1/1"], time=700))


@pytest.fixture
def site(site):
    own_work(site)
    other_work(site)
    return site


def ask(site, metric, by, figure="mean", scope=EVERYTHING, **more):
    answer = site.ask("query", scope, metric=metric, by=by, step="total", **more)
    found = (one for one in answer["series"] if one["seconds"][0])
    return {",".join(map(str, one["labels"].values())): one[figure][0] for one in found}


def test_a_jobs_ports_and_ranks(site):
    assert ask(site, "pause_rx", "port", "increase", where="job=1") == {
        "leaf0/E1": 100 * 600,
        "leaf0/E2": 200 * 600,
    }
    assert ask(site, "pause_rx", "rank,class", where="job=1") == {"0,3": 100, "1,3": 200}
    assert ask(site, "net_tx", "rank", where="job=1") == {"0": 10, "1": 20}
    assert ask(site, "temp", "job,rank", where="host=n1") == {
        "1,0": 10,
        "2,5": 10,
        "2,None": 11,
        "None,None": 11,
    }


def test_a_ports_gpus_are_those_that_used_it(site):
    assert ask(site, "temp", "uuid", "seconds", where="port=leaf1/E1") == {
        "GPU-n1-0": 600,
        "GPU-n1-1": END,
    }
    assert ask(site, "cnp_sent", "host,switch", where="nic=mlx5_1/1") == {
        "n1,leaf1": 1,
        "n2,leaf1": 2,
    }
    assert ask(site, "net_rx", "port", where=["nic=mlx5_1/1", "switch=leaf1"]) == {
        "leaf1/E1": 11,
        "leaf1/E2": 21,
    }


def test_a_nic_that_two_gpus_share_counts_once_and_the_parts_add_up(site):
    seconds = ask(site, "net_tx", "nic,job", "seconds", where="host=n1")
    assert seconds == {
        "mlx5_0/1,1": 600,
        "mlx5_0/1,None": 600,
        "mlx5_1/1,2": 600,
        "mlx5_1/1,None": 600,
    }
    assert ask(site, "net_tx", "nic", "seconds", where=["host=n1", "job="]) == {
        "mlx5_0/1": 600,
        "mlx5_1/1": 600,
    }


def test_the_two_ends_of_a_cable_are_never_added_up(site):
    count(site, "queue", "n1/mlx5_0/1/3", pause_rx=7)
    count(site, "port", "leaf0/E1", pause_rx=0)  # link-level pauses, which PFC leaves at none
    for by, side, rates in ("rank", "nic", {"0": 7}), ("switch", "port", {"leaf0": 150}):
        for kind in "", "queue":
            assert ask(site, "pause_rx", by, where="job=1", kind=kind) == rates
        assert site.ask("query", metric="pause_rx", by=by)["side"] == side
    with pytest.raises(BadInput, match="one query covers one kind"):
        site.ask("query", metric="pause_rx,temp")


def test_a_recabled_nic_counts_for_each_port_in_its_time(site):
    site.send(links("nic", "n1/mlx5_0/1", "lldp", "leaf9/E9", time=450))
    assert ask(site, "cnp_sent", "port", "seconds", where=["job=1", "host=n1"]) == {
        "leaf0/E1": 450,
        "leaf9/E9": 150,
    }


def test_stray_drops_do_not_hide_a_storm_of_pauses(site):
    for n in range(12):
        count(site, "queue", f"leaf5/E{n}/3", tx_discards=n)
    count(site, "queue", "leaf5/E99/3", pause_tx=10**6)
    worst = site.ask("fabric", limit=3)["classes"][0]["worst"]
    assert [one["port"] for one in worst] == ["leaf5/E11", "leaf5/E99", "leaf5/E10"]
    assert "class" not in site.ask("status")["labels"]


def test_a_fleets_totals_are_still_cached_among_many_queues(site):
    def temperatures():
        site.store.seal_all()
        return ask(site, "temp", "host,gpu", start=0, end=END)

    site.now += 86_400
    site.send(
        *(Samples("queue", f"big/{n}/0", T0, 1, 1, ["pause_rx"], [[0]]) for n in range(5000)),
        host="big",
    )
    for host, level in ("n3", 30), ("n4", 40):
        for index in range(32):
            site.gpu(index, 0, END, host=host, temp=level + index)
        found = temperatures()
        assert (found["n2,1"], found[f"{host},31"]) == (21, level + 31)
        assert {len(entry) for entry in site.cache.totals._entries.values()} == {len(found)}


def test_a_hosts_metrics_are_joined_too(site):
    site.send(Samples("host", "n2", T0, 600, 2, ["cpu_util"], [[1000, 9000]]), host="n2")
    assert ask(site, "cpu_util", "job") == {"1": 10, "None": 90}


def test_a_private_user_sees_their_jobs_paths_and_nothing_of_others(site, tmp_path_factory):
    def answers(one):
        one.store.seal_all()
        return (
            ask(one, "pause_rx", "port,job", "seconds", ME),
            ask(one, "net_tx", "host,nic,port,rank", "seconds", ME),
            ask(one, "temp", "uuid", "seconds", ME, where="port=leaf1/E1"),
            *(one.ask(name, ME) for name in ("map", "events", "status", "fabric")),
            one.ask("entities", ME, kind="port"),
        )

    drops = (Event("port", "leaf0/E1", T0 + time, "wjh_drop", "", {}) for time in (5, 700))
    alone = Site(tmp_path_factory.mktemp("alone"))
    own_work(alone)
    alone.send(early := next(drops), host="leaf0")
    site.send(early, next(drops), host="leaf0")
    seen = answers(site)
    assert seen == answers(alone)
    assert seen[0] == {"leaf0/E1,1": 600, "leaf0/E2,1": 600}
    assert (seen[2], len(seen[3]["paths"]), len(seen[4]["events"])) == ({}, 2, 1)
    alone.close()


def test_the_map_names_its_gaps_and_stray_clocks(site):
    site.gpu(0, 0, END, host="n3", temp=1)
    site.gpu(1, 0, END, host="n3", temp=1)
    site.send(links("gpu", 1, "pci", "n3/mlx5_0/1"), host="n3")
    site.send(links("nic", "n2/mlx5_1/1", "cabling", "dark/1"))
    for host, skew in ("n1", 40), ("n2", 43), ("n3", 0):
        site.send(Status(site.now + skew, {}), host=host)
    site.pipeline.save_reports()
    answer = site.ask("map")
    assert {name: gap["names"] for name, gap in answer["unmapped"].items()} == {
        "gpus_without_nic": ["n3/0"],
        "nics_without_port": ["n3/mlx5_0/1"],
        "nics_without_counters": ["n3/mlx5_0/1"],
        "ports_without_counters": ["dark/1"],
    }
    assert answer["clocks"] == [{"host": "n3", "ahead_s": -43}]
    assert [(one["port"], one["peer"]) for one in answer["trunks"]] == [
        ("leaf0/U1", "spine/D0"),
        ("leaf1/U1", "spine/D1"),
    ]
    job = site.ask("map", where="job=2")
    assert [(p["gpu"], p["rank"], p["nic_via"], p["port"]) for p in job["paths"]] == [
        ("0", 5, "nccl", "leaf1/E1"),
        ("1", None, "pci", "leaf1/E1"),
    ]
    assert (job["from"], job["clocks"]) == (T0 + 600, [])
    assert job["unmapped"]["gpus_without_rank"]["names"] == ["n1/1"]


def test_the_worst_ports_come_first_with_the_jobs_that_cross_them(site):
    count(site, "queue", "leaf1/E1/3", tx_discards=1)
    count(site, "queue", "leaf0/U1/3", ecn_marked=5000)
    count(site, "queue", "leaf0/E1/0", ecn_marked=0)
    count(site, "queue", "n1/mlx5_0/1/3", pause_rx=10**6)
    count(site, "port", "spine/D0", xmit_wait=9)
    for n in 1, 2:
        site.deliver(sighting("3", 0, 300, gpus=(0, 1), host=f"n{n}", share=0.1))
    answer = site.ask("fabric", start=0, end=END)
    quiet, busy, whole = answer["classes"]
    assert [(c["class"], c["ports"], c["showing"]) for c in (whole, quiet, busy)] == [
        (None, 5, 1),
        ("0", 1, 0),
        ("3", 5, 5),
    ]
    assert [(p["port"], p["sign"], [j["job"] for j in p["jobs"]]) for p in busy["worst"]] == [
        ("leaf1/E1", "drops", ["3", "2"]),
        ("leaf1/E2", "pauses", ["3"]),
        ("leaf0/U1", "marks", ["3"]),
        ("leaf0/E2", "pauses", ["1", "3"]),
        ("leaf0/E1", "pauses", ["1", "3"]),
    ]
    values = busy["worst"][0]["values"]
    assert (values["tx_discards"], values["ecn_marked"]) == (END, None)
    assert whole["worst"][0]["peers"] == [{"kind": "port", "name": "leaf0/U1"}]
    assert (answer["gpus"], answer["gpus_mapped"], answer["switches"]) == (4, 4, 3)

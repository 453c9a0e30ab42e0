"""The verdict on small jobs that are written out here, apart from the simulation."""

import numpy as np
import pytest

from fastcol.errors import BadInput
from fastcol.metrics import BY_NAME, Kind
from fastcol.wire.records import Event, Labels, Links, Member, Rollups, Samples, Source, Status
from fastcol_server.core.inventory.scope import Scope
from tests.rig import T0
from tests.site import HOUR, record, sighting

ONSET, END = 900, 1800
TIMES = np.arange(0, END, 30)
HOSTS = "n1", "n2", "n3"


def step(before, after, at=ONSET, until=END):
    return np.where((at <= TIMES) & (until > TIMES), after, before).astype(float)


WELL = {"gpu_util": 100, "sm_active": 80, "power": 600, "sm_clock": 1900, "throttle": 4}
WAITING = WELL | {"sm_active": step(80, 48), "power": step(600, 420)}
CALM = {"net_tx": 9000, "ecn_marked": 300, "out_of_sequence": 0, "link_rate": 400}


def series(site, kind, name, levels, host=None):
    """Levels in each metric's unit, and rates for counters; NaN is missing."""
    columns = []
    for metric, level in levels.items():
        values = np.broadcast_to(level, TIMES.shape) * BY_NAME[metric].scale
        if BY_NAME[metric].kind == Kind.COUNTER:
            values = 30 * (values.cumsum() - values)
        columns.append([None if np.isnan(value) else round(value) for value in values])
    site.send(
        Samples(kind, name, T0, 30, len(TIMES), list(levels), columns),
        host=host or name.split("/")[0],
    )


def job(site, levels, hosts=HOSTS, **unlike):
    """Two GPUs a host; `n1_0` gives what differs on one of them, and `n1` on both."""
    for number, host in enumerate(hosts):
        for index in (0, 1):
            uuid = f"GPU-{host}-{index}"
            own = levels | unlike.get(host, {}) | unlike.get(f"{host}_{index}", {})
            ranks = Member(uuid, T0, "c", 2 * number + index, 2 * len(hosts), [])
            labels = {"gpu": str(index), "bus_id": f"00000000:{index}B:00.0"}
            site.send(Labels("gpu", uuid, T0, labels), ranks, host=host)
            series(site, "gpu", uuid, own, host)
        site.deliver(sighting("1", 0, END, (0, 1), host, user="u1"))


def fabric(site, base=CALM, **unlike):
    """A NIC for each host, on the port of its name."""
    for host in HOSTS:
        nic = f"{host}/ib0/1"
        beside = (Links("gpu", f"GPU-{host}-{i}", T0, "pci", [("nic", nic)]) for i in (0, 1))
        site.send(*beside, Links("nic", nic, T0, "lldp", [("port", f"s1/{host}")]), host=host)
        series(site, "nic", nic, base | unlike.get(host, {}))


def event(site, time, name="xid", host="n2", gpu=1, **fields):
    subject = ("host", host) if gpu is None else ("gpu", f"GPU-{host}-{gpu}")
    site.send(Event(*subject, T0 + time, name, "", fields), host=host)


def verdict(site, *scope, **parameters):
    answer = site.ask("why", *scope, id="1", **parameters)
    return answer["layer"], answer["component"]


def test_a_hot_gpu_is_named_with_its_rank_and_signals_on_one_axis(site):
    hot = {"sm_clock": step(1900, 1100), "throttle": step(4, 0x20), "sm_active": 80}
    job(site, WAITING, n2_1=hot)
    answer = site.ask("why", id="1")
    assert answer["summary"] == (
        "It ran 40% below its usual throughput for 15 min: "
        "n2 GPU 1 was slowed by heat from 1,900 to 1,100 MHz."
    )
    assert (answer["layer"], answer["component"], answer["host"]) == ("gpu", "n2 GPU 1", "n2")
    assert answer["slowdown"] == {"from": T0 + ONSET, "to": T0 + END, "loss": pytest.approx(0.4)}
    assert answer["straggler"] == {"rank": 3, "host": "n2", "gpu": "1", "uuid": "GPU-n2-1"}
    assert answer["times"] == (T0 + TIMES).tolist()
    clock = next(one for one in answer["evidence"] if one["metric"] == "sm_clock")
    assert (clock["values"], clock["peers"]) == (hot["sm_clock"].tolist(), [1900] * len(TIMES))
    assert {"No NCCL timings.", "No NIC counters."} <= set(answer["missing"])


@pytest.mark.parametrize(
    ("levels", "fields", "words"),
    [
        ([30, 30], {"cpus": 2, "cpu_s": 1.95 * END}, "waited for its CPUs: it used 1.9 of 2 CPUs"),
        ([30, 30], {"io_stall_s": 900}, "waited for storage"),
        ([90, 0], {}, "it used 1 of its 2 GPUs"),
    ],
)
def test_what_slowed_a_job_from_its_start_is_told_as_in_its_report(site, levels, fields, words):
    for index, level in enumerate(levels):
        site.gpu(index, 0, END, gpu_util=level, sm_active=level / 2)
    site.deliver(sighting("1", 0, END, (0, 1), **fields))
    answer = site.ask("why", id="1")
    [finding] = site.findings().values()
    assert words in answer["summary"] and answer["advice"] == finding["advice"]


def test_a_job_that_once_worked_is_not_said_to_be_idle_throughout(site):
    site.gpu(0, 0, HOUR, gpu_util=90)
    site.gpu(0, HOUR, 9 * HOUR, gpu_util=0)
    site.deliver(sighting("1", 0, 9 * HOUR))
    assert "idle for all 60 min in question" in site.ask("why", id="1", start=8 * HOUR)["summary"]


def test_from_and_to_choose_the_slowdown_but_not_the_usual_pace(site):
    twice = step(step(80, 40, 300, 600), 60, 1200)
    job(site, WELL | {"sm_active": twice}, n1_0={"sm_clock": step(1900, 900, 300, 600)})
    event(site, 1200, xid=74)
    assert verdict(site, end=700) == ("gpu", "n1 GPU 0")
    assert verdict(site, start=1700) == ("gpu", "n2 GPU 1")
    assert site.ask("why", id="1", start=1700)["slowdown"]["from"] == T0 + 1200
    assert verdict(site, start=700, end=1100) == ("none", None)
    with pytest.raises(BadInput, match="did not run between"):
        verdict(site, start=END)


@pytest.mark.parametrize(
    ("name", "gpu", "fields", "expected"),
    [
        ("xid", 1, {"xid": 79}, ("gpu", "n2 GPU 1")),
        ("gpu_lost", None, {"gpu": 1}, ("gpu", "n2 GPU 1")),
        ("sxid", None, {"sxid": 20034, "fatal": True}, ("gpu", "n2")),
        ("xid", 1, {"xid": 31}, ("application", "n2 GPU 1")),
        ("xid", 1, {"xid": 63}, ("unknown", None)),
        ("xid", 1, {"xid": "79 or so"}, ("unknown", None)),
        ("sxid", None, {"sxid": 12028, "fatal": False}, ("unknown", None)),
        ("xid", 5, {"xid": 79}, ("unknown", None)),  # another job's GPU in the same host
    ],
)
def test_an_error_counts_by_its_class_and_its_place(site, name, gpu, fields, expected):
    job(site, WAITING)
    subject = ("host", "n2") if gpu is None else ("gpu", f"GPU-n2-{gpu}")
    site.send(Event(*subject, T0 + ONSET, name, "", fields), host="n2")
    assert verdict(site) == expected


def test_a_gpu_that_falls_off_the_bus_without_an_xid_is_named(site):
    gone = {name: step(level, np.nan) for name, level in WELL.items()}
    job(site, WELL | {"sm_active": step(80, 10)}, n3_0=gone)
    assert verdict(site) == ("gpu", "n3 GPU 0")


def test_activity_that_sticks_at_zero_is_no_slowdown(site):
    job(site, WELL | {"sm_active": step(80, 0)})
    assert (verdict(site), site.ask("why", id="1")["basis"]) == (("none", None), "power")


def test_a_job_that_works_and_then_idles_is_the_applications_affair(site):
    stopped = {"sm_active": step(80, 0), "gpu_util": step(100, 0), "sm_clock": step(1900, 345)}
    job(site, WELL | stopped)
    fabric(site, n1={"ecn_marked": step(300, 1e5)})
    answer = site.ask("why", id="1")
    assert answer["layer"] == "application"
    assert answer["summary"] == "It stood still for 15 min: it gave its GPUs no work."


def test_less_work_everywhere_is_the_hosts_or_the_applications_by_their_readings(site):
    job(site, WAITING | {"gpu_util": step(100, 60)})
    assert verdict(site) == ("unknown", None)
    series(site, "host", "n1", {"cpu_util": 40})
    assert verdict(site) == ("application", None)
    series(site, "host", "n3", {"cpu_util": step(40, 99)})
    assert verdict(site) == ("host", "n3")


def test_a_host_that_starves_from_the_start_is_named_only_with_its_readings(site):
    job(site, WELL, n2={"gpu_util": 60})
    assert site.ask("why", id="1")["cause"] == "uneven"
    series(site, "host", "n2", {"cpu_util": 98})
    assert verdict(site) == ("host", "n2")


def test_the_same_work_in_bursts_is_no_slowdown(site):
    job(
        site,
        {
            "gpu_util": step(20, 60 * (TIMES % 90 == 0)),
            "power": step(150, 30 + 360 * (TIMES % 90 == 0)),
        },
    )
    assert verdict(site) == ("none", None)


def test_a_job_that_never_opens_its_gpus_is_idle(site):
    job(site, {"gpu_util": 0, "power": 70})
    assert site.ask("why", id="1")["cause"] == "idle"


def test_a_starved_host_is_found_with_or_without_its_own_readings(site):
    job(site, WAITING, n2={"gpu_util": step(100, 60)})
    assert verdict(site) == ("host", "n2")
    series(site, "host", "n2", {"io_pressure": step(1, 45)})
    assert "stalled on I/O 45% of the time" in site.ask("why", id="1")["summary"]


def test_the_application_is_blamed_only_where_the_network_was_seen(site):
    job(site, WAITING)
    assert verdict(site) == ("unknown", None)
    fabric(site)
    assert verdict(site) == ("unknown", None)
    for host in HOSTS:
        series(site, "port", f"s1/{host}", {"net_tx": 9000, "ecn_marked": 300})
    assert verdict(site) == ("application", None)


@pytest.mark.parametrize(
    ("calm", "hit", "layer"),
    [
        ({"pause_rx_time": 0}, {"pause_rx_time": step(0, 400_000)}, "unknown"),
        ({}, {"ecn_marked": step(300, 30_000)}, "unknown"),
        ({"xmit_wait": 0}, {"xmit_wait": step(0, 9e6)}, "unknown"),
        ({"pause_rx_time": 0}, {"ecn_marked": step(300, 30_000)}, "switch"),
    ],
)
def test_nics_alone_blame_a_switch_only_where_no_storm_would_look_alike(site, calm, hit, layer):
    job(site, WAITING)
    fabric(site, CALM | calm, n2=hit)
    assert verdict(site) == (layer, None)
    assert site.ask("why", id="1")["cause"]


def test_the_rank_that_spends_least_time_in_collectives_is_the_straggler(site):
    job(site, WAITING | {"nccl_time": step(5, 30)}, n3_1={"nccl_time": 5})
    answer = site.ask("why", id="1")
    assert (answer["cause"], answer["straggler"]["rank"]) == ("straggler", 5)


def test_long_checkpoints_are_no_slowdown_though_they_flood_the_fabric(site):
    saving = TIMES % 540 >= 360
    job(site, WELL | {"sm_active": np.where(saving, 5, 80)})
    fabric(site, n1={"ecn_marked": np.where(saving, 1e6, 300)})
    assert verdict(site) == ("none", None)
    assert "as for checkpoints" in site.ask("why", id="1")["summary"]


def test_a_busy_fabric_under_a_job_that_keeps_its_pace_is_not_blamed(site):
    job(site, WELL)
    fabric(site, n1={"ecn_marked": step(300, 1e6), "symbol_errors": 50})
    assert verdict(site) == ("none", None)


def test_a_fault_from_the_start_is_found_against_the_peers(site):
    job(site, WELL)
    fabric(site, n3={"link_rate": 100})
    assert verdict(site) == ("nic", "n3/ib0/1")


def test_what_began_with_the_slowdown_beats_what_came_later(site):
    job(site, WAITING)
    fabric(site, n1={"symbol_errors": step(0, 500, 1500)})
    series(site, "port", "s1/n2", {"tx_discards": step(0, 90)})
    series(site, "port", "s1/other", {"tx_discards": step(0, 9000)})
    assert verdict(site) == ("switch", "s1/n2")


def test_on_infiniband_the_port_that_waits_for_credits_is_named(site):
    job(site, WAITING)
    fabric(site, {"net_tx": 9000, "xmit_wait": 2e4})
    for host in HOSTS:
        series(site, "port", f"s1/{host}", {"xmit_wait": step(5e4, 9e6 if host == "n3" else 7e4)})
    assert verdict(site) == ("switch", "s1/n3")


def test_of_two_nics_for_a_gpu_either_counts_and_an_unused_one_does_not(site):
    job(site, WAITING)
    fabric(site)
    nics = [("nic", f"n1/{name}/1") for name in ("ib0", "ib1", "bond0")]
    site.send(Links("gpu", "GPU-n1-0", T0 + 1, "pci", nics))
    series(site, "nic", "n1/bond0/1", {"net_tx": 0, "symbol_errors": step(0, 900)})
    series(site, "nic", "n1/ib1/1", CALM | {"symbol_errors": step(0, 20)})
    assert verdict(site) == ("nic", "n1/ib1/1")


@pytest.mark.parametrize("member", ["s1/n1", "s2/n1"])
def test_each_cable_of_a_bond_is_looked_at(site, member):
    job(site, WAITING)
    fabric(site)
    ports = [("port", "s1/n1"), ("port", "s2/n1")]
    site.send(Links("nic", "n1/ib0/1", T0 + 1, "lldp", ports), host="n1")
    for _, name in ports:
        series(site, "port", name, {"rx_errors": step(0, 50 * (name == member))})
    assert f"the link of n1/ib0/1 to {member} had 50 errors" in site.ask("why", id="1")["summary"]


@pytest.mark.parametrize(
    ("address", "expected"),
    [("0000:1b:00", ("gpu", "n2 GPU 1")), ("0000:9a:00", ("unknown", None))],
)
def test_an_xid_that_names_only_an_address_is_that_gpus(site, address, expected):
    job(site, WAITING)
    event(site, ONSET, gpu=None, xid=79, bus_id=address)
    assert verdict(site) == expected


def test_with_no_map_and_power_alone_a_hosts_nic_is_still_found(site):
    job(site, {"gpu_util": 100, "power": step(600, 420)})
    series(site, "nic", "n2/ib0/1", CALM | {"link_rate": step(400, 100)})
    assert verdict(site) == ("nic", "n2/ib0/1")


def test_utilisation_alone_cannot_clear_a_job(site):
    job(site, {"gpu_util": 100})
    assert verdict(site) == ("unknown", None)


def test_half_the_data_gives_no_accusation(site):
    job(site, WAITING, n1_0={"sm_clock": step(1900, 900)})
    site.deliver(record("1", dict.fromkeys([*HOSTS, "n4", "n5", "n6"]), start=0, end=END, gpus=12))
    answer = site.ask("why", id="1")
    assert (answer["layer"], answer["coverage"], answer["evidence"]) == ("unknown", 0.5, [])


@pytest.mark.parametrize(("ahead", "layer"), [(3, "gpu"), (200, "unknown")])
def test_clocks_that_are_apart_give_no_verdict(site, ahead, layer):
    job(site, WAITING, n1_0={"sm_clock": step(1900, 900)})
    site.now = T0 + END
    site.send(Status(site.now + ahead, {}), host="n2")
    site.send(Status(site.now + 500, {}), host="elsewhere")
    site.pipeline.save_reports()
    answer = site.ask("why", id="1")
    assert (answer["layer"], "n2" in answer["summary"]) == (layer, layer == "unknown")


def test_hourly_data_is_read_by_the_hour(site):
    means = [600_00] * 5 + [300_00] * 3
    columns = [[HOUR] * 8, means, means, [HOUR * mean for mean in means], [None] * 8]
    site.send(Rollups("gpu", "GPU-n1-0", T0, 1, HOUR, 8, ["power"], columns))
    site.deliver(sighting("1", 0, 8 * HOUR), sighting("2", 600, 3000))
    answer = site.ask("why", id="1")
    assert answer["slowdown"] == {"from": T0 + 5 * HOUR, "to": T0 + 8 * HOUR, "loss": 0.5}
    assert "only hourly data" in site.ask("why", id="2")["summary"]


def test_jobs_with_nothing_to_go_by(site):
    site.deliver(record("1", submit=0, time=9), record("2", {"n9": [0]}, start=0, end=END, gpus=1))
    site.gpu(0, 0, 60, gpu_util=90)
    site.deliver(sighting("3", 0, 60), sighting("4", 600, END))
    assert [site.ask("why", id=name)["summary"] for name in "1234"] == [
        "It has not run.",
        "No GPU data is tied to it: none of its hosts has any for its time.",
        "There is not enough evidence: it has worked for only 60 s.",
        "There is not enough evidence: data covers only 0% of its GPUs' time.",
    ]


def test_a_private_user_learns_nothing_of_others_hardware(site):
    job(site, WAITING)
    fabric(site, CALM | {"pause_rx_time": step(100, 4e5)})
    before = site.ask("why", Scope("u1"), id="1")
    site.send(Links("nic", "n9/ib0/1", T0, "lldp", [("port", "s1/n9")]), host="n9")
    storm = Samples(
        "port", "s1/n9", T0, 30, 60, ["pause_rx"], [(step(0, 5e5).cumsum()).astype(int).tolist()]
    )
    site.send(storm, host="s1", source=Source.SCRAPE)
    assert verdict(site) == ("nic", "n9/ib0/1")
    assert site.ask("why", Scope("u1"), id="1") == before
    assert "an operator can see more" in " ".join(before["missing"])
    with pytest.raises(BadInput, match="no job has the id"):
        verdict(site, Scope("u2"))


def test_a_hang_shows_although_it_leaves_no_collectives_to_count(site):
    job(site, WELL | {"sm_active": step(80, 10, 1500)})
    for host in HOSTS:
        for index in (0, 1):
            counts = Samples(
                "gpu", f"GPU-{host}-{index}", T0, 30, 50, ["nccl_ops"], [TIMES[:50].tolist()]
            )
            site.send(counts, host=host)
    assert site.ask("why", id="1")["slowdown"]["from"] == T0 + 1500


def test_a_gpu_that_works_hardest_and_meets_its_power_cap_is_not_at_fault(site):
    job(
        site,
        WELL | {"power": 350, "throttle": 0},
        n1_0={"power": 700, "sm_clock": 1400, "throttle": 4},
    )
    assert verdict(site) == ("none", None)


def test_an_error_that_the_job_outlived_is_told_and_not_blamed(site):
    job(site, WELL)
    event(site, 300, xid=94)
    assert (
        site.ask("why", id="1")["summary"]
        == "It kept its usual throughput, although n2 GPU 1 reported XID 94."
    )
    event(site, END - 20, gpu=0, xid=79)
    assert verdict(site) == ("gpu", "n2 GPU 0")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.filterwarnings("error")
def test_any_readings_get_an_answer(site, seed):
    chance = np.random.default_rng(seed)

    def odd(top):
        levels = chance.choice([0, top / 3, top, np.nan], 4, p=[0.2, 0.3, 0.4, 0.1])
        return np.repeat(levels, len(TIMES) // 4)

    job(
        site,
        {name: odd(top) for name, top in WELL.items() if chance.random() < 0.7} or WELL,
        HOSTS[: 1 + seed % 3],
    )
    fabric(site, {name: np.nan_to_num(odd(top)) for name, top in CALM.items()})
    for start in (0, 1000, END - 5):
        answer = site.ask("why", id="1", start=start)
        assert "nan" not in " ".join([answer["summary"], *(e["text"] for e in answer["evidence"])])
        assert answer["component"] is None or answer["layer"] != "none"


def test_in_a_job_of_days_checkpoints_are_still_no_slowdown(site):
    times = np.arange(0, 6 * 86_400, 30)
    starts = np.random.default_rng(0).choice(len(times) - 4, 60)
    power = np.full(len(times), 600_00)
    power[starts[:, None] + np.arange(4)] = 70_00
    site.now = T0 + 7 * 86_400
    site.send(Samples("gpu", "GPU-n1-0", T0, 30, len(times), ["power"], [power.tolist()]))
    site.deliver(sighting("1", 0, 6 * 86_400))
    assert verdict(site) == ("none", None)

"""A real server, subscribed to stand-ins for switches."""

import asyncio
import json
import time
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
import trustme
from google.protobuf import text_format
from pygnmi.spec.v080 import gnmi_pb2 as pb

from fastcol.errors import BadInput, Unavailable
from fastcol.wire.frames import FrameType
from fastcol_server.core.ingest.pipeline import Answer
from fastcol_server.features.fabric import workers
from fastcol_server.features.fabric.switches.cadence import Reading
from fastcol_server.features.fabric.switches.gnmi import found_in_notification
from fastcol_server.features.fabric.switches.switch import Switch
from fastcol_server.features.fabric.switches.targets import Access, read_targets
from tests.fabric.target import Target, leaf, openconfig, sonic, wjh
from tests.processes import Server, wait_for
from tests.rig import T0

LOGIN = "monitor", "s3cret:word"


def certified(signer, clients):
    issued = signer.issue_cert("switch.test")
    pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
    return grpc.ssl_server_credentials([pair], clients.cert_pem.bytes(), True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder, ca = tmp_path_factory.mktemp("lab"), trustme.CA()
    ca.cert_pem.write_to_path(folder / "ca.pem")
    ca.issue_cert("fastcol.test").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    (folder / "login").write_text(":".join(LOGIN) + "\n")
    with ExitStack() as stack:
        targets = {
            "sonic": Target(sonic, certified(ca, ca), LOGIN),
            "eos": Target(openconfig),
            "netq": Target(wjh(int(time.time()))),
            "stranger": Target(sonic, certified(trustme.CA(), ca)),
            "locked": Target(sonic, login=("monitor", "another")),
        }
        at = {name: f"127.0.0.1:{stack.enter_context(one).port}" for name, one in targets.items()}
        (folder / "switches.csv").write_text(
            "switch,address,paths,tls,tls_name\n"
            f"sonic,{at['sonic']},sonic,,switch.test\n"
            f"eos,{at['eos']},,off\n"
            f"netq,{at['netq']},wjh,off\n"
            f"stranger,{at['stranger']},sonic,on,switch.test\n"
            f"locked,{at['locked']},sonic,off\n"
        )
        options = [
            *("--switches", folder / "switches.csv", "--switch-every", "1s"),
            *("--switch-auth-file", folder / "login", "--switch-ca-file", folder / "ca.pem"),
            *("--switch-client-cert", folder / "own.pem"),
        ]
        server = stack.enter_context(Server(folder / "data", *options))
        yield SimpleNamespace(server=server, targets=targets)


def status(server, switch):
    senders = server.get("senders")["senders"]
    return next((one["status"] for one in senders if one["host"] == switch), {})


def means(server, kind, switch, *metrics, **more):
    asked = {"kind": kind, "where": f"switch={switch}", "by": "port,class", "step": "total"}
    series = server.get("query", metric=metrics, **asked, **more)["series"]
    return {(*s["labels"].values(), s["metric"]): s["mean"][0] for s in series if s["seconds"][0]}


def settles(server, kind, switch, expected, **more):
    """On a loaded machine a reading may be dated a second late, which evens out."""
    metrics = [name[-1] for name in expected]
    wait_for(
        lambda: means(server, kind, switch, *metrics, **more) == pytest.approx(expected, rel=0.1),
        60,
    )


def test_sonic_streams_over_tls_with_a_password_that_no_command_line_shows(lab):
    settles(lab.server, "port", "sonic", {("sonic/Ethernet0", None, "net_tx"): 40})
    rates = {"pause_rx": 7, "ecn_marked": 5, "watchdog_storms": 1}
    levels = {"watchdog_stormed": 1, "headroom_peak": 8}
    expected = {("sonic/Ethernet0", "3", name): value for name, value in (rates | levels).items()}
    settles(lab.server, "queue", "sonic", expected)
    assert "lacking" not in status(lab.server, "sonic")
    pid = lab.server.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    lines = "".join(Path(f"/proc/{child}/cmdline").read_text() for child in children)
    assert "gNMI process" in lines and LOGIN[1] not in lines
    assert lab.server.get("status")["entities"]["host"] == 0


def test_a_path_that_a_switch_lacks_stops_no_other(lab):
    port = "eos/Ethernet1/2"
    settles(lab.server, "port", "eos", {(port, None, "net_rx"): 30, (port, None, "link_up"): 1})
    settles(lab.server, "queue", "eos", {(port, "3", "tx_discards"): 2, (port, "3", "pause_tx"): 9})
    wait_for(lambda: status(lab.server, "eos").get("state") == "streaming")
    assert status(lab.server, "eos")["lacking"] == "interfaces/interface[name=*]/ethernet/state"


def test_drops_are_events_on_the_port_whose_buffer_was_full(lab):
    [event] = wait_for(lambda: lab.server.get("events", name="wjh_drop")["events"])
    assert (event["kind"], event["entity"], event["host"]) == ("port", "netq/swp2", "netq")
    told = {"reason": "Tail drop", "reason_id": 503, "class": "3", "count": 42, "ingress": "swp1"}
    assert event["fields"] == told


def test_an_untrusted_certificate_and_a_wrong_password_show_and_store_nothing(lab):
    for switch, cause in ("stranger", "certificate"), ("locked", "wrong user or password"):
        wait_for(lambda switch=switch: status(lab.server, switch).get("state") == "failing")
        assert cause in status(lab.server, switch)["error"].lower()
        assert not means(lab.server, "port", switch, "net_tx")
    assert lab.targets["locked"].denials == 1


@pytest.mark.slow
def test_it_subscribes_again_after_a_restart(lab):
    expected = {("eos/Ethernet1/2", None, "net_rx"): 30}
    settles(lab.server, "port", "eos", expected)
    lab.targets["eos"].stop()
    wait_for(lambda: status(lab.server, "eos").get("state") == "failing")
    with Target(openconfig, port=lab.targets["eos"].port):
        settles(lab.server, "port", "eos", expected, start=int(time.time()))


def test_a_wrong_clock_a_gap_and_a_reset_give_no_false_rate(site):
    switch = Switch("s", 10)
    for now, value in (0, 0), (10, 50), (11, 50), (21, 105), (90, 900), (100, 3), (110, 53):
        switch.take([Reading("port", "p", "rx_errors", value)], T0 + now - 7200, T0 + now)
        for batch in switch.batches(T0 + now):
            site.pipeline.send(batch)
    for batch in switch.batches(T0 + 200):
        site.pipeline.send(batch)
    found = site.figures("rx_errors", kind="port")
    assert (found["min"], found["max"], found["seconds"]) == ([5], [5], [31])


def test_readings_wait_while_the_server_cannot_store_them(site, monkeypatch):
    monkeypatch.setattr(workers, "SEND_EVERY_S", 0)
    switch, tries = Switch("s", 10), iter([Unavailable("down"), Answer(FrameType.RETRY)])
    for now in 0, 10:
        switch.take([Reading("port", "p", "rx_errors", 3 * now)], T0 + now, T0 + now)

    def send(body):
        if isinstance(answer := next(tries, None), Exception):
            raise answer
        if answer:
            return answer
        site.pipeline.submit([body])
        raise InterruptedError

    with pytest.raises(InterruptedError):
        asyncio.run(workers.deliver(switch, send))
    assert site.figures("rx_errors", kind="port")["increase"] == [30]


def readings(*updates):
    return {one[:3]: one.value for one in found_in_notification(pb.Notification(update=updates))}


def test_subtrees_as_json_and_values_that_are_none():
    counters = {"in-errors": "4", "in-discards": str(2**64 - 1), "out-discards": "N/A"}
    interface = {
        "name": "e1",
        "state": {"counters": counters, "oper-status": "DOWN"},
        "openconfig-if-ethernet:ethernet": {
            "config": {"port-speed": "SPEED_100GB"},
            "state": {"port-speed": "openconfig-if-ethernet:SPEED_400GB"},
        },
        "subinterfaces": {"subinterface": [{"state": {"counters": {"in-errors": "99"}}}]},
    }
    tree = {"openconfig-interfaces:interface": [interface, {**interface, "name": "bad\n"}]}
    assert readings(leaf("interfaces", tree)) == {
        ("port", "e1", "rx_errors"): 4,
        ("port", "e1", "link_up"): 0,
        ("port", "e1", "link_rate"): 4000,
    }


def test_published_payloads(samples):
    def sonic_file(name, path):
        return readings(leaf(path, json.loads((samples / f"gnmi/sonic_{name}.json").read_text())))

    port = sonic_file("COUNTERS_Ethernet68", "COUNTERS/Ethernet68")
    assert (len(port), port["queue", "Ethernet68/7", "pause_rx"]) == (5 + 16, 2)
    field = "COUNTERS/Ethernet*/SAI_PORT_STAT_PFC_7_RX_PKTS"
    assert sonic_file("COUNTERS_Ethernet_wildcard_PFC_7_RX", field) == {
        ("queue", "Ethernet1/7", "pause_rx"): 1,
        ("queue", "Ethernet68/7", "pause_rx"): 2,
    }
    queues = sonic_file("COUNTERS_Ethernet68_Queues", "COUNTERS/Ethernet68/Queues")
    assert {name for _, name, _ in queues} == {"Ethernet68/1", "Ethernet68/3", "Ethernet68/4"}
    assert queues["queue", "Ethernet68/1", "queue_peak"] == 1
    watchdog = sonic_file("COUNTERS_Ethernet68_Pfcwd", "COUNTERS/Ethernet68/Pfcwd")
    assert watchdog["queue", "Ethernet68/4", "watchdog_stormed"] == 0
    groups = "PERIODIC_WATERMARKS/Ethernet16/PriorityGroups"
    assert sonic_file(groups.replace("/", "_"), groups) == {
        ("queue", "Ethernet16/5", "ingress_peak"): 0,
        ("queue", "Ethernet16/5", "headroom_peak"): 0,
    }
    text = (samples / "gnmi/arista_qos_notification.textproto").read_text()
    assert readings(*text_format.Parse(text, pb.SubscribeResponse()).update.update) == {
        ("queue", "Ethernet11/2/0", "net_tx"): 0,
        ("queue", "Ethernet11/2/0", "tx_discards"): 2,
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("switch,password\na,b\n", "no column 'password'"),
        ("switch,paths\na,junos\n", "line 2: 'paths' takes"),
        ("switch,tls\na,maybe\n", "on or off"),
        ("switch,address\na,http://a\n", "not HOST:PORT"),
        ("switch\na\na\n", "line 3: a is there twice"),
    ],
)
def test_a_wrong_list_of_switches_says_why(tmp_path, text, cause):
    (tmp_path / "file").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_targets(tmp_path / "file")


def test_a_wrong_login_file_is_not_quoted(tmp_path):
    (tmp_path / "login").write_text("hunter2\n")
    with pytest.raises(BadInput, match="USER:PASSWORD") as raised:
        Access(str(tmp_path / "login")).login()
    assert "hunter2" not in str(raised.value)

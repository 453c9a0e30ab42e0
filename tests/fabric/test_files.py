"""Importing gnmic's JSON, perfquery, ibnetdiscover and a list of cables."""

import csv
import json
from datetime import UTC

import pytest

from fastcol.errors import BadInput
from fastcol.wire.records import Labels
from fastcol_server.core.importer.files.options import Options
from tests.fabric.fabric import END, count, links, peers, the_map, wire
from tests.fabric.target import TAIL_DROP
from tests.importer.logs import formats_of, import_path
from tests.processes import fastcol
from tests.rig import T0

TOPOLOGY = """#
# Topology file: generated on Wed Jan  8 00:05:00 2025
#

switchguid=0xa1(a1)
Switch	4 "S-00000000000000a1"		# "MF0;ib1:MQM9700/U1" enhanced port 0 lid 3 lmc 0
[1]	"H-00000000000000b0"[1](b1) 		# "n1 mlx5_0" lid 7 4xNDR
[2]	"H-00000000000000c0"[1](c1) 		# "MT4129 ConnectX7   Mellanox Technologies" lid 8 4xNDR
[3]	"S-00000000000000a2"[9]		# "Quantum Mellanox Technologies" lid 4 4xNDR

Ca	1 "H-00000000000000b0"		# "n1 mlx5_0"
[1](b1) 	"S-00000000000000a1"[1]		# lid 7 lmc 0 "MF0;ib1:MQM9700/U1" lid 3 4xNDR
"""
PORTS = """\
CA     7  1 0x00000000000000b1 4x NDR - SW     3  1 0x00000000000000a1 ( 'n1 mlx5_0' - 'ib1' )
SW     3  2 0x00000000000000a1 4x NDR - CA     8  1 0x00000000000000c1 ( 'ib1' - 'n2 HCA-1' )
SW     3  3 0x00000000000000a1 4x NDR - SW     4  9 0x00000000000000a2 ( 'ib1' - 'A B' )
SW     3  4 0x00000000000000a1 4x ???                                    'ib1'
"""


@pytest.fixture
def load(site, tmp_path):
    def read(text, **options):
        path = text
        if isinstance(text, str):
            (path := tmp_path / "ib1.txt").write_text(text)
        options = Options(UTC, site.now, **options)
        [reader] = formats_of(path, options)
        summary, batches = import_path(path, options, [reader])
        for batch in batches:
            site.pipeline.send(batch)
        return summary

    return read


def totals(site, metric, kind="port", figure="increase"):
    result = site.query(metric, kind=kind, by=["port", "class"])
    values = result.columns(0)[figure][:, 0]
    return {
        "/".join(filter(None, g)): v for g, v in zip(result.groups, values, strict=True) if v == v
    }


@pytest.mark.parametrize("text", [TOPOLOGY, PORTS])
def test_ibnetdiscover_joins_ports_to_nics_by_guid_or_name(site, load, text):
    summary = load(text, start=T0 + 300)
    assert summary.found == {"switches": 2, "cables to NICs": 2, "cables between switches": 1}
    count(site, "nic", "n2/mlx5_7/1", net_tx=1)
    site.send(Labels("nic", "n2/mlx5_7/1", T0, {"guid": "00000000000000c1"}), host="n2")
    assert [[one[2] for one in peers(site, "port", f"ib1/{n}")] for n in (1, 2, 3, 4)] == [
        ["n1/mlx5_0/1"],
        ["n2/mlx5_7/1"],
        ["0x00000000000000a2/9"],
        [],
    ]


def test_a_later_survey_moves_and_ends_cables_but_a_damaged_one_ends_none(site, load):
    load(TOPOLOGY)
    load(TOPOLOGY.replace('[2]\t"H', '[2]\t"?'), start=T0 + 400)
    later = TOPOLOGY.replace("00:05:00", "00:10:00").replace('[1]\t"H', '[4]\t"H')
    load(later.replace('[3]\t"S', '# [3]\t"S'))
    assert [one[:3] for one in peers(site, "nic", "n1/mlx5_0/1")] == [
        (0, 600, "ib1/1"),
        (600, END, "ib1/4"),
    ]
    assert [peers(site, "port", f"ib1/{n}")[0][:2] for n in (2, 3)] == [(0, END), (0, 600)]


def test_published_fabrics(site, load, samples):
    site.now = 1_800_000_000
    large = load(samples / "fabric/ibnetdiscover_large.txt")
    text = (samples / "fabric/ibnetdiscover_large.txt").read_text()
    assert (large.found["switches"], large.skipped.total) == (text.count("\nSwitch"), 0)
    assert large.found["cables to NICs"] == sum(
        line.startswith("Ca") and "Aggregation" not in line for line in text.splitlines()
    )
    assert peers(site, "nic", "a08-p1-dgx-04-c01/mlx5_5/1")[0][2] == "A09-P1-IBLEAF-04-04/1"
    assert len(the_map(site).uplinks("A09-P1-IBLEAF-04-04", T0, T0 + 1)) == 16
    load(samples / "fabric/ibnetdiscover_ports.txt")
    assert peers(site, "port", "ib-i1l1s01/10")[0][2] == "7cfe9003003b4bde"
    counters = load(samples / "fabric/perfquery_switch.txt", host="ib-i1l1s01", start=T0)
    assert counters.found["ports"] == 2
    assert totals(site, "net_tx", figure="last")["ib-i1l1s01/1"] == 36298026860928 * 4 // 2**20


def test_cabling_overrides_what_was_discovered_for_its_time(site, load):
    wire(site)
    load(
        "Host;NIC;GPU;Switch;Port;Peer switch;Peer port;From;Note\n"
        f"n1;mlx5_0;;leaf0;E2;;;{T0 + 300};swapped\n"
        f"n1;mlx5_0;;;;;;{T0 + 600};back\n"
        "n2;mlx5_1:1;0 1;leaf1;E7\n"
        ";;;leaf1;U2;spine;D2\n"
    )
    assert [one[:3] for one in peers(site, "nic", "n1/mlx5_0/1")] == [
        (0, 300, "leaf0/E1"),
        (300, 600, "leaf0/E2"),
        (600, END, "leaf0/E1"),
    ]
    assert [one[:2] for one in peers(site, "nic", "n2/mlx5_0/1")] == [(0, 300), (600, END)]
    assert peers(site, "port", "spine/D2") == [(0, END, "leaf1/U2", "cabling")]
    site.now = T0 + END - 1
    paths = site.ask("map", where=["host=n2", "gpu=0"])["paths"]
    assert [(path["port"], path["nic_via"]) for path in paths] == [("leaf1/E7", "cabling")]
    fabric = the_map(site)
    assert not [*fabric.gpus(fabric.part("nic", "n2/mlx5_0/1"), T0, T0 + END)]


def test_a_corrected_list_of_cables_replaces_the_wrong_one(site, load):
    for port in "5", "9", "1":
        load(f"host,nic,switch,port\nn1,mlx5_0,leaf0,{port}\n")
        assert peers(site, "nic", "n1/mlx5_0/1") == [(0, END, f"leaf0/{port}", "cabling")]


def dump(words, wait, kind="extended ", port=1):
    return (
        f"# Port {kind}counters: Lid 3 port {port} (CapMask: 0x5300)\nPortSelect:......{port}\n"
        f"PortXmitData:....{words}\nSymbolErrorCounter:..65535\nPortXmitWait:....{wait}\n"
    )


def test_perfquery_counts_words_of_four_bytes_and_knows_a_stuck_counter(site, load):
    stuck, summed = dump(0, 2**32 - 1, "", 2), dump(1, 1, port=255)
    rounds = (
        f"{T0 + time}\n{dump(time * 2**18, time * 5)}{stuck}{summed}" for time in (0, 30, 61, 90)
    )
    summary = load("".join(rounds) + dump(0, 0, port=3) + dump(9, 9, port=4).replace("# P", "?"))
    assert totals(site, "xmit_wait", figure="last")["ib1/3"] == 0
    assert totals(site, "net_tx") == {"ib1/1": 90, "ib1/2": 0}
    assert (totals(site, "xmit_wait"), totals(site, "symbol_errors")) == (
        {"ib1/1": 450},
        {"ib1/1": 0},
    )
    assert sorted(cause.count for cause in summary.skipped.values()) == [1, 4, 8]


def test_perfquerys_single_rounds_join_up_in_any_order(site, load):
    for time, wait in (122, 30), (1, 10), (63, 15):
        load(dump(0, wait), start=T0 + time)
    assert totals(site, "xmit_wait") == {"ib1/1": 20}


def event(time, values, source="leaf1:9339", **tags):
    tags = {"source": source, "subscription-name": "all", **tags}
    return {"name": "all", "timestamp": (T0 + time) * 10**9, "tags": tags, "values": values}


@pytest.mark.parametrize("indent", [None, 2])
def test_gnmics_events(site, load, indent):
    queue = {"interface_interface-id": "swp1", "queue_name": "3"}
    marked = "openconfig:/qos/interfaces/interface/output/queues/queue/state/ecn-marked-pkts"
    paused = "COUNTERS_DB:/COUNTERS/Ethernet*/etp1/2/SAI_PORT_STAT_PFC_4_TX_PKTS"
    messages = [
        [event(time, {marked: 3 * time}, **queue), event(time, {paused: str(time)}, "leaf2")]
        for time in (0, 30, 60, 900, 930)
    ]
    leaf = "/interfaces/interface/wjh/aggregate/buffer/reasons/reason/state/drop"
    messages.append(event(60, {leaf: json.dumps([{**TAIL_DROP, "AggCount": 5}])}))
    texts = [json.dumps(message, indent=indent) for message in messages]
    text = "\n".join(
        [*texts[:2], "received sync response", texts[2][:90], *texts[2:], texts[0][:9]]
    )
    for _ in range(2):
        summary = load(text)
    assert totals(site, "ecn_marked", "queue") == {"leaf1/swp1/3": 3 * 90}
    assert totals(site, "pause_tx", "queue") == {"leaf2/etp1/2/4": 90}
    assert [(e["entity"], e["fields"]["count"]) for e in site.ask("events")["events"]] == [
        ("leaf1/swp2", 5)
    ]
    assert summary.skipped.total == 2


def test_gnmics_default_json(site, load):
    messages = (
        {
            "source": "10.0.0.1:9339",
            "timestamp": (T0 + time) * 10**9,
            "prefix": "interfaces/interface[name=Ethernet1/1]",
            "updates": [{"Path": "state/counters", "values": {"c": {"in-errors": str(time)}}}],
        }
        for time in (0, 5, 10)
    )
    load("\n".join(json.dumps(one, indent=2) for one in messages), host="leaf1")
    assert totals(site, "rx_errors") == {"leaf1/Ethernet1/1": 10}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("host,nic,switch,port\nn1,a,s,1\nn2,a,s,1\n", "line 3: s/1 has cables to both"),
        ("host,nic,switch,port\nn1,a,s,\n", "line 2: 'port' is missing"),
        ("host,nic,switch,port,from\nn1,a,s,1,2999-01-01\n", "line 2: .* in the future"),
        (dump(1, 1) + dump(2, 2), "date \\+%s"),
        (dump(1, 1) + dump(2, 2).replace("Lid 3", "Lid 4"), "one switch in each file"),
        (json.dumps(event(0, {"/system/state/hostname": "a"})), "no counter of a port"),
        (TOPOLOGY[:60], "lists no port"),
    ],
)
def test_a_file_that_cannot_be_read_says_why_and_stores_nothing(site, load, text, cause):
    with pytest.raises(BadInput, match=cause):
        load(text)
    assert not the_map(site).parts("port")


def test_the_commands_and_a_backup(site, tmp_path):
    wire(site)
    site.send(links("nic", "n2/mlx5_1/1", "lldp", time=1))
    site.close()
    (cables := tmp_path / "cables.csv").write_text("host,nic,switch,port\nn1,mlx5_1,=evil,7\n")
    assert "cables to NICs: 1" in fastcol("import", cables, "--data", site.folder).stdout
    fastcol("backup", tmp_path / "copy", "--data", site.folder)
    fastcol("restore", tmp_path / "copy", "--data", tmp_path / "back")
    shown = fastcol("map", "--data", tmp_path / "back", "--format", "csv")
    ports = [row["port"] for row in csv.DictReader(shown.stdout.splitlines())]
    assert ports == ["leaf0/E1", "'=evil/7", "leaf0/E2", ""]
    assert "NICs with no port: 1 (n2/mlx5_1/1)" in shown.stderr
    words = "--metric", "pause_rx", "--by", "port", "--where", "gpu=0", "--step", "total"
    table = fastcol("query", "--data", tmp_path / "back", *words, "--format", "csv")
    rates = {row["port"]: row["mean"] for row in csv.DictReader(table.stdout.splitlines())}
    assert rates == {"leaf0/E1": "100", "leaf0/E2": "200"}
    assert "at the switch ports" in table.stderr
    site.open()

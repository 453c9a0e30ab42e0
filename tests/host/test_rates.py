import csv
from itertools import pairwise

import pytest

from fastcol.errors import BadInput
from fastcol.metrics import MIB
from tests.rig import T0

HEADER = "timestamp,phase,ib0_tx_bytes_s,ib0_rx_bytes_s,ib0_tx_pkts_s,total_tx_bytes_s"


def row(time, sent_mib, received_mib=0):
    return f"{T0 + time},run,{sent_mib * MIB},{received_mib * MIB},7,1"


def each_second(server, metric, seconds):
    return server.figures(metric, T0, T0 + seconds, step=1, kind="nic")["increase"]


def test_a_rate_covers_the_time_since_the_row_before(imported, server):
    done = imported([HEADER, row(0, 999), row(0.5, 100), row(1, 300, 8), row(1.5, 40), row(2, 0)])
    assert done.summary.found == {"NICs": 1, "rows": 5}
    assert each_second(server, "net_tx", 2) == [200, 20]
    assert each_second(server, "net_rx", 2) == [4, 0]
    assert server.by("nic", "net_tx", "increase", kind="nic") == {("ib0/1"): 220}


def test_gaps_and_blanks_are_missing_not_zero(imported, server):
    rows = [row(time, 10, 10) for time in (0, 1, 2, 3, 4, 5, 6, 10, 11)]
    rows[3] = f"{T0 + 3},run,N/A,{10 * MIB},7,1"
    done = imported([HEADER.upper(), *rows, "cut,"])
    assert done.batches[0].records[0].entity == "n1/ib0/1"
    assert done.summary.skipped.total == 1
    sent = each_second(server, "net_tx", 11)
    assert sent == [10, 10, None, None, 10, 10, None, None, None, None, 10]
    assert each_second(server, "net_rx", 6) == [10] * 6


def test_a_gpu_log_with_traffic_stays_a_gpu_log(imported):
    assert imported(["timestamp,gpu,power_w,eth0_tx_bytes_s", f"{T0},0,70,5"]) is None
    assert imported(["timestamp,pcie_tx_bytes_s", f"{T0},5"]) is None


def test_rates_need_times(imported):
    with pytest.raises(BadInput, match="no column named timestamp"):
        imported(["ib0_tx_bytes_s,ib0_rx_bytes_s", "1,2", "3,4"])


def test_the_recording_keeps_its_bytes(imported, server, samples):
    path = samples / "fabric/h100x8_ib_rates_100ms_tp_pp_node0.csv"
    assert imported(path).summary.found["NICs"] == 8
    with open(path) as file:
        rows = [(float(r["timestamp"]), float(r["total_tx_bytes_s"])) for r in csv.DictReader(file)]
    sent_mib = sum((time - before) * rate for (before, _), (time, rate) in pairwise(rows)) / MIB
    stored = server.by("nic", "net_tx", "increase", kind="nic")
    assert sum(stored.values()) == pytest.approx(sent_mib, abs=8)

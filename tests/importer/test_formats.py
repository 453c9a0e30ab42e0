"""Which reader gets an input, and the small tables that people keep by hand."""

from fastcol_server.app.features import FEATURES
from fastcol_server.core.importer.formats import all_readers
from fastcol_server.core.importer.sheet import open_sheet


def test_the_formats_are_tried_from_the_surest_to_the_loosest():
    assert [reader.format for reader in all_readers(FEATURES)] == [
        "Prometheus's API",
        *("gnmic's JSON", "perfquery's counters", "ibnetdiscover's fabric", "a list of cables"),
        *("NIC rates", "LLDP neighbours", "NCCL output", "kernel or Fabric Manager log"),
        *("an inventory", "job records", "GPU log"),
    ]


def test_a_sheet_may_have_a_title_and_line_ends_in_its_cells(tmp_path):
    path = tmp_path / "hosts.csv"
    path.write_text('Each host in a 19" rack\n"Site,\nnote";Host\n"a;\nb;c";n1\n;n2\n')
    with open_sheet(path, lambda header: "host" in header, "no header") as sheet:
        assert sheet.rows == [(5, {"site,\nnote": "a;\nb;c", "host": "n1"}), (6, {"host": "n2"})]

"""From the driver's own lines, through the agent's pairing, to an alert of the right class."""

import pytest

from fastcol.sources.logs import faults
from fastcol.sources.sink import Subject
from fastcol.wire.records import Event, Source
from fastcol_server.core.inventory.scope import EVERYTHING
from fastcol_server.features.alerts.tables.incidents import Incidents

GPU = Subject("gpu", "GPU-n1-0")
LINK = "{}, RLW_CTRL  {}   XC0 i0 Link 00 (0x00000003 0x80000000)"
ACTION = "154, GPU recovery action changed from 0x0 (None) to 0x{:x} (Some Action)"


def logged(site, text):
    return faults.Report(site.now, GPU, faults.parse(f"NVRM: Xid (PCI:0000:1b:00): {text}"))


def found(site):
    return {(one.rule, one.severity) for one in site.catalog[Incidents].firing(EVERYTHING)}


@pytest.mark.parametrize(
    ("text", "rule", "severity"),
    [
        (LINK.format(145, "Nonfatal"), "xid_nvlink_minor", "warning"),
        (LINK.format(149, "Fatal"), "xid_nvlink", "critical"),
        ("74, NVLink: fatal error detected on link 2", "xid_nvlink", "critical"),
        *(
            (f"{code}, text", "xid_reset", "critical")
            for code in (46, 110, 136, 143, 155, 156, 158)
        ),
        *((ACTION.format(action), "xid_recovery", "critical") for action in (1, 2, 4)),
        *((ACTION.format(action), None, None) for action in (0, 3)),
    ],
)
def test_a_line_alerts_by_what_it_says(watch, text, rule, severity):
    site = watch(hosts=1, gpus=1)
    site.send(*faults.Merger().events([logged(site, text)]))
    site.wait()
    assert found(site) == ({(rule, severity)} if rule else set())


@pytest.mark.parametrize("sends", [1, 2])
@pytest.mark.parametrize("order", [1, -1])
def test_the_kernels_severity_is_kept_whichever_report_comes_first(watch, sends, order):
    site, merger = watch(hosts=1, gpus=1), faults.Merger()
    bare = faults.Report(site.now, GPU, faults.Fault(faults.NVML, "xid", 149, "", {}))
    first, second = [bare, logged(site, LINK.format(149, "Fatal"))][::order]
    reports = [first, second._replace(time=site.now + 1)]
    batches = [merger.events(some) for some in ([reports], [[one] for one in reports])[sends - 1]]
    for events in [*batches, batches[0]]:  # a batch may come again
        site.send(*events)
    site.wait()
    [event] = site.catalog.events.find(EVERYTHING, 0, 2**40, {"name": ["xid"]}, 9)
    assert event["fields"]["fatal"] is True and found(site) == {("xid_nvlink", "critical")}


def test_a_sender_that_gives_the_text_alone_is_understood(watch):
    site = watch()
    site.event("xid", xid=149, message="NETIR_LINK_EVT Fatal XC0 i0 Link 02")
    site.event("xid", "n2", xid=149)
    site.wait()
    assert site.firing == {("xid_nvlink", "n1 GPU 0"), ("xid_nvlink_minor", "n2 GPU 0")}


def test_an_exporters_last_code_may_hide_its_cause(watch):
    def scraped(index, code, ago=0):
        key = f"exporter/scrape/{code}/0"
        event = Event("gpu", f"GPU-n1-{index}", site.now - ago, "xid", key, {"xid": code})
        site.send(event, source=Source.SCRAPE)

    site = watch(hosts=1, gpus=6)
    for index, code in enumerate([45, 154, 45, 45, 45]):
        scraped(index, code)
    scraped(2, 31, ago=60)  # the cause is known
    scraped(3, 31, ago=600)  # too long before to be the cause
    site.event("xid", index=4, xid=45, ago=5)  # an agent would have seen the cause
    site.event("xid", index=5, xid=45)
    site.wait()
    assert site.firing == {("xid_hidden", f"n1 GPU {index}") for index in (0, 1, 3)}
    assert site.told == [(1, "warning")]

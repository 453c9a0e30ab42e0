"""An XID that an exporter shows is one event, whichever servers its samples reach."""

import itertools

import pytest

from fastcol.wire.records import Event, Source
from fastcol_server.features.prometheus.inputs.appender import SeriesAppender
from fastcol_server.features.prometheus.inputs.cardinality import CardinalityLimiter
from tests.prometheus.inputs.exporter import card, gpu, line
from tests.rig import T0

LAST, COUNT = "DCGM_FI_DEV_XID_ERRORS", "DCGM_EXP_XID_ERRORS_COUNT"


def spread(site, readings, turns, one_lags=False):
    """Each 30 s a last code and its count, written to the server whose turn it is."""
    limiter = CardinalityLimiter(site.catalog.metrics.first_senders)
    servers = [
        SeriesAppender(Source.PUSH, "unknown", limiter, clock=lambda: site.now) for _ in "ab"
    ]
    writes = list(zip(turns, itertools.count(0, 30), readings, strict=False))
    for turn, time, (code, count) in sorted(writes, key=lambda one: one_lags and one[0]):
        site.appender = servers[turn]
        counted = [] if count is None else [(COUNT, gpu("n1", xid="79"), [(time, count)])]
        site.write((LAST, gpu("n1"), [(time, code)]), *counted)


@pytest.mark.parametrize("one_lags", [False, True])
@pytest.mark.parametrize("turns", [[0, 1] * 10, [1, 0] * 10, [0, 1] + [0] * 16 + [1, 1]])
def test_a_change_of_code_is_one_event_over_two_servers(site, turns, one_lags):
    spread(site, [(0, None)] * 3 + [(79, None)] * 17, turns, one_lags)
    assert site.xids() == [(90, 79)]


@pytest.mark.parametrize("one_lags", [False, True])
@pytest.mark.parametrize("turns", [[0] * 12, [0, 1] * 6, [1, 0] * 6, [0, 1, 1] * 4])
def test_counted_xids_keep_their_number_over_two_servers(site, turns, one_lags):
    counts = [0, 0, 0, 1, 2, 2, 5, 5, 6, 6, 6, 6]
    spread(site, [(79 if count else 0, count) for count in counts], turns, one_lags)
    assert [time for time, _ in site.xids()] == [90, 120, 180, 180, 180, 240]


def test_a_code_that_comes_back_is_a_new_event(site):
    spread(site, [(code, None) for code in (0, 0, 79, 79, 13, 13, 79, 79)], [0, 1] * 4)
    assert site.xids() == [(60, 79), (120, 13), (180, 79)]


def test_a_server_that_was_long_passed_over_does_not_repeat_an_agent(site):
    site.send(Event("gpu", card("n1"), T0 + 70, "xid", "1", {"xid": 79, "zone": "a"}))
    spread(site, [(0, None)] * 3 + [(79, None)] * 17, [0, 1] + [0] * 16 + [1, 1])
    assert site.xids() == [(70, 79)]


def test_a_scrape_and_a_push_of_one_exporter_are_one_event(site):
    site.write((LAST, gpu("n1"), [(0, 0), (30, 79)]))
    for time, code in (10, 0), (40, 79):
        site.scrape(line(LAST, gpu("n1"), code), time)
    assert site.xids() == [(30, 79)]

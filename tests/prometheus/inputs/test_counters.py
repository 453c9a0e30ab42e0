"""Counters from exporters and files: one that dips, and one that is read faster than it changes."""

import pytest
from pytest import approx

from tests.prometheus.inputs.exporter import gpu, line
from tests.rig import T0

ENERGY, ECC = "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "DCGM_FI_DEV_ECC_DBE_AGG_TOTAL"


def send(site, route, name, readings):
    for time, value in readings:
        if route == "scrape":
            site.scrape(line(name, gpu("n1"), value), time)
        else:
            site.write((name, gpu("n1"), [(time, value)]))


@pytest.mark.parametrize("route", ["scrape", "write"])
@pytest.mark.parametrize(
    ("values", "increase"),
    [([5, 5, 5, 0, 5, 5, 6], 1), ([5, 5, 5, 0, 0, 0, 5, 5], 0), ([5, 5, 5, 0, 0, 2, 7], 7)],
)
def test_a_count_that_comes_back_from_0_is_no_new_errors(site, route, values, increase):
    send(site, route, ECC, [(30 * step, value) for step, value in enumerate(values)])
    assert site.total("ecc_uncorrected", "increase") == increase


def test_the_energy_of_a_driver_that_was_just_loaded_is_not_added_again(site):
    joules = [0 if step == 5 else 18_000 * (step + 1) for step in range(10)]
    send(site, "scrape", ENERGY, [(30 * step, 1000 * one) for step, one in enumerate(joules)])
    assert (site.total("energy"), site.total("energy", "max")) == (600, 600)


@pytest.mark.parametrize("every", [1, 5, 15, 20])
def test_an_exporter_that_is_scraped_faster_than_it_collects_draws_a_steady_line(site, every):
    times = range(0, 901, every)
    send(site, "write", ENERGY, [(t, 10**9 + 600_000 * (t - t % 30)) for t in times])
    watts = site.figures("energy", T0 + 120, T0 + 840, every)["mean"]
    assert watts == [approx(600, rel=0.1)] * len(watts)
    assert site.total("energy") == approx(600, rel=0.025)  # a refresh is known to one interval

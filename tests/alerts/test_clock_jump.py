"""What the catalog keeps for a time outlives a start with the clock years ahead."""

from fastcol_server.core.auth.tokens import Token, Tokens
from tests.alerts.test_rules import NO_BURN

YEAR_S = 365 * 86_400


def test_incidents_and_notices_expire_only_once_the_time_has_surely_passed(watch):
    def start_with(steady):
        with site.catalog.transaction():
            site.catalog.steady_time.set(steady)
        site.start()
        site.engine.evaluate()
        return len(site.ask("incidents", start=0)["incidents"]), site.told[:2]

    site = watch(NO_BURN, gpus=1)
    site.event("xid", xid=48)
    site.wait()
    site.change("resolve", id=1)
    site.wait()
    site.now += 2 * YEAR_S
    assert start_with(site.now - 2 * YEAR_S) == (1, [(1, "critical"), (1, "resolved")])
    assert start_with(site.now) == (0, [])


def test_open_incidents_stay_open(watch):
    site = watch(NO_BURN, gpus=1)
    site.gpu("n1", 0)["remap_failed"] = 1
    del site.status["n2"]
    site.wait(300, 60)
    site.now += 2 * YEAR_S
    site.start()
    for _ in range(3):
        site.engine.evaluate(everything=True)
        site.now += 300
    assert site.firing == {("remap_failed", "n1 GPU 0"), ("agent_silent", "n2")}


def test_resolving_under_a_wrong_clock_hides_no_later_fault(watch):
    site = watch(NO_BURN, gpus=1)
    site.event("xid", xid=48)
    site.wait()
    site.now += 2 * YEAR_S
    site.change("resolve", id=1)
    site.engine.evaluate()
    site.now -= 2 * YEAR_S
    site.event("xid", xid=48)
    site.wait()
    assert site.firing == {("xid_memory", "n1 GPU 0")}


def test_a_token_that_has_yet_to_expire_is_not_deleted(watch):
    site = watch(hosts=0)
    tokens, now = site.catalog[Tokens], site.now
    with site.catalog.transaction():
        site.catalog.steady_time.set(now)
    secret = tokens.create(Token("", "viewer", expires=now + 86_400), now)[1]
    tokens.create(Token("", "viewer"), now + 2 * YEAR_S)
    assert tokens.check(secret, now)

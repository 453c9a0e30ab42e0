"""Every guard of the closed loop. Here its command is only noted; test_site.py runs one."""

import sys
import threading
import tomllib

import pytest

from fastcol.errors import BadInput, Unavailable
from fastcol.wire.records import Source
from fastcol_server.features.alerts import loop
from fastcol_server.features.alerts.command import command_for, parse_loop
from fastcol_server.features.alerts.workers import run_command
from tests.alerts.test_rules import NO_BURN

DRY = NO_BURN + "[closed-loop]\ncommand = ['drain', 'NodeName={node}', 'Reason={reason}']\n"
REAL = DRY + "dry-run = false\n"
ROOMY = REAL + "fleet-share = 100\n"


def history(site):
    return [(one["who"], one["what"]) for one in reversed(site.ask("audit")["entries"])]


def test_it_is_off_and_then_a_dry_run_until_told_otherwise(watch):
    site = watch(NO_BURN)
    site.lose("n1")
    site.wait()
    assert site.actions == []
    site.start(DRY + "fleet-share = 100")
    site.wait(90)
    assert site.actions == [("n1", "dry run")] and site.commands == []
    assert (
        site.ask("audit")["entries"][0]["detail"]
        == "drain NodeName=n1 'Reason=fastcol incident 1 xid_bus'"
    )
    site.start(ROOMY)
    site.wait(600, 150)  # more alerts join, and it acts once
    assert site.commands == [["drain", "NodeName=n1", "Reason=fastcol incident 1 xid_bus"]]
    assert [what for _, what in history(site)] == ["ready", "dry run", "ready", "running", "done"]
    site.drain("n1")
    site.wait()
    assert site.told[-1] == (1, "warning")  # it pages no more, and is not forgotten


@pytest.mark.parametrize("how", ["demo", "agent"])
def test_simulated_data_never_runs_a_command(watch, how):
    site = watch(ROOMY)
    if how == "demo":
        site.catalog.mark_simulated()
    else:
        site.status = {host: {"state": "simulated"} for host in site.status}
    site.lose("n1")
    site.event("xid", "n2", xid=119)
    site.wait()
    site.change("actions", id=2, approve=True)
    site.wait()
    assert site.actions == [("n1", "dry run"), ("n2", "dry run")] and site.commands == []


def test_only_agreeing_signals_of_one_gpu_need_no_approval(watch):
    site = watch(ROOMY + "limit = 9", hosts=8)
    site.event("xid", "n1", xid=48)
    site.gpu("n1", 0)["ecc_uncorrected"] = 0.1
    site.event("xid", "n2", xid=48)
    site.gpu("n2", 1)["ecc_uncorrected"] = 0.1  # another GPU
    site.lose("n3", xid=False)  # its event and its missing data are one signal
    for xid in 79, 48:
        site.event("xid", "n4", xid=xid)
    for xid in 13, 31, 63, 94:
        site.event("xid", "n5", xid=xid)
    del site.status["n6"]
    site.event("xid", "n7", xid=79, source=Source.FILE)
    site.lose("n7", xid=False)
    site.drain("n8")
    site.lose("n8")
    site.wait(600, 150)
    waiting = [(host, "asking") for host in ("n2", "n3", "n4", "n7")]
    assert sorted(site.actions) == [("n1", "done"), *waiting]
    site.event("xid", "n3", xid=79)
    site.wait()
    assert [words[1] for words in site.commands] == ["NodeName=n1", "NodeName=n3"]


def test_a_person_approves_or_rejects_and_a_cleared_fault_lapses(watch):
    site = watch(ROOMY, hosts=3)
    for host in site.parts:
        site.event("xid", host, xid=119)
    site.wait()
    site.change("actions", id=1, approve=True)
    site.change("actions", id=2, approve=False)
    site.wait()
    site.reboot("n2"), site.reboot("n3")
    site.wait()
    assert site.actions == [("n1", "done"), ("n2", "rejected"), ("n3", "lapsed")]
    assert len(site.commands) == 1 and ("an admin", "approved") in history(site)
    for number in 1, 2, 3:
        with pytest.raises(BadInput, match="cannot be approved"):
            site.change("actions", id=number, approve=True)
    site.event("xid", "n2", xid=119)
    site.wait()
    assert site.actions[3:] == [("n2", "asking")]


def test_a_rejection_holds_for_the_faults_that_were_shown_and_no_others(watch):
    site = watch(ROOMY)
    site.event("xid", xid=48)
    site.wait()
    site.change("actions", id=1, approve=False)
    site.event("xid", xid=48)
    site.wait(60)
    assert site.actions == [("n1", "rejected")]
    site.gpu("n1", 0)["ecc_uncorrected"] = 0.1  # it agrees, but with what was rejected
    site.wait()
    assert site.actions[1:] == [("n1", "asking")]
    site.change("actions", id=2, approve=False)
    site.lose("n1", 1)
    site.wait(60)
    assert site.actions[2:] == [("n1", "done")] and site.commands[0][2].endswith("xid_bus")


def test_a_node_that_is_resumed_unrepaired_pages_and_is_drained_only_for_a_new_fault(watch):
    site = watch(ROOMY)
    site.lose("n1")
    site.wait()
    site.drain("n1")
    site.wait(60)
    site.drained.clear()
    site.wait(120)
    assert site.actions == [("n1", "done")] and site.told[-2:] == [(1, "warning"), (1, "critical")]
    site.lose("n1", 1)
    site.wait()
    assert site.actions == [("n1", "done")] * 2


def test_a_window_that_ends_makes_no_room_under_the_cap(watch):
    site = watch(REAL + "fleet-share = 50")
    site.lose("n1")
    site.wait()
    site.change("maintenance", site=True, to=site.now + 35, reason="r")
    site.wait(60)
    site.lose("n2")
    site.wait()
    assert site.actions == [("n1", "done"), ("n2", "held")]


def test_an_approval_holds_only_for_what_was_shown(watch):
    site = watch(DRY + "fleet-share = 100\nalways-ask = true")
    site.lose("n1")
    site.wait()
    site.change("actions", id=1, approve=True)
    site.start(ROOMY + "always-ask = true")
    site.wait()
    site.change("actions", id=2, approve=True)
    site.change("maintenance", hosts=["n1"], to=site.now + 600, reason="r")
    site.wait()
    assert site.actions == [("n1", "lapsed"), ("n1", "lapsed")] and site.commands == []


def test_the_rate_limit_outlives_a_restart_and_acting_often_alerts(watch):
    site = watch(ROOMY + "limit = 2\nper = '10m'", hosts=6)
    for host in "n1", "n2", "n3", "n4":
        site.lose(host)
    site.wait(60)
    assert [state for _, state in site.actions] == ["done", "done", "held", "held"]
    assert ("loop_stuck", "n3") in site.firing
    site.restart()
    site.start()
    site.wait(450, 150)
    assert len(site.commands) == 2 and ("loop_busy", "the closed loop") not in site.firing
    site.wait(450, 150)
    assert len(site.commands) == 4 and ("loop_busy", "the closed loop") in site.firing
    assert ("loop_stuck", "n3") not in site.firing


def test_the_cap_counts_drained_nodes_and_those_that_still_drain(watch):
    site = watch(REAL + "limit = 9\nfleet-share = 25", hosts=8)
    site.drain("n8")
    site.lose("n1")
    site.event("xid", "n2", xid=119)
    site.wait()
    site.change("actions", id=2, approve=True)
    site.wait()
    [held] = [one for one in site.ask("actions")["actions"] if one["state"] == "held"]
    assert held["note"] == "37.5% of the GPUs would be out, and the cap is 25%"
    site.drained.clear()
    site.wait(150)
    assert site.actions == [("n1", "done"), ("n2", "done")]


def test_a_failed_command_pages_and_is_tried_again_only_when_approved(watch):
    def fail(words, timeout_s):
        raise Unavailable("drain ended with status 1: no such node")

    site = watch()
    site.run, working = fail, site.run
    site.start(ROOMY)
    site.lose("n1")
    site.wait(120)
    assert history(site)[1:] == [("closed loop", "running"), ("closed loop", "failed")]
    assert ("loop_stuck", "n1") in site.firing
    site.run = working
    site.start()
    site.change("actions", id=1, approve=True)
    site.wait()
    assert site.actions == [("n1", "done")]


def test_a_slow_command_holds_up_no_alert_and_a_crash_does_not_repeat_it(watch, monkeypatch):
    site, release = watch(), threading.Event()
    monkeypatch.setattr(loop, "WAIT_S", 0)
    site.run = lambda *_: release.wait(60)
    site.start(ROOMY)
    site.lose("n1")
    site.wait()
    site.event("xid", "n2", xid=63)
    site.wait()
    assert site.actions == [("n1", "running")] and site.told[-1] == (2, "warning")
    del site.run
    site.start()
    site.wait(60)
    release.set()
    assert site.actions == [("n1", "failed")] and site.commands == []


def test_hosts_that_cannot_be_told_apart_or_are_not_covered(watch):
    site = watch(ROOMY + "where = { cluster = 'north' }", hosts=0)
    for host, cluster in ("a.north", "north"), ("a.south", "south"), ("--all", "north"):
        site.add_host(host, cluster=cluster)
    site.wait()
    for host in site.parts:
        site.lose(host)
    site.wait(60)
    assert site.actions == [("--all", "refused"), ("a.north", "asking")]
    assert ("loop_stuck", "--all") in site.firing
    with pytest.raises(BadInput, match="cannot be approved"):
        site.change("actions", id=1, approve=True)


@pytest.mark.parametrize(
    "host",
    [
        *("-n", "n1,n2", "n[1-9]", "n1 State=DOWN", "n1;id", "$(id)", "../n1", "{reason}", "n1\n"),
        *("ALL", "all.example.org", "ｎ1", "n1=x", "@n1", "*", "n" * 254),  # noqa: RUF001
    ],
)
def test_a_name_never_becomes_an_option_a_list_or_code(host):
    with pytest.raises(BadInput):
        command_for(["drain", "{host}"], host, 1, "xid_bus")


def test_the_command_gets_its_arguments_with_no_shell_and_a_time_limit():
    template = [sys.executable, "-Sc", "import sys; print(sys.argv[1:])", "$HOME;{node}", '{"a":1}']
    words = command_for(template, "n1.north", 3, "xid_bus")
    assert run_command(words, 30) == """['$HOME;n1', '{"a":1}']"""
    with pytest.raises(Unavailable, match="was stopped"):
        run_command(["sleep", "30"], 0.1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command = 'drain {host}'", "an array of the program"),
        ("command = ['{host}', '{host}']", "a fixed program"),
        ("command = ['drain']", "a fixed program"),
        ("command = ['drain', '{host}', '{user}']", "cannot have {user}"),
        ("command = ['drain', '{host}']\ndryrun = false", "no key 'dryrun'"),
        ("command = ['drain', '{host}']\ndry-run = 'no'", "true or false"),
        ("command = ['drain', '{host}']\nfleet-share = 200", "from 0 to 100"),
    ],
)
def test_wrong_settings_are_named(text, message):
    with pytest.raises(BadInput, match=message):
        parse_loop(tomllib.loads(text))

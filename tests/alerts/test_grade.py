"""`fastcol doctor --site` goes by what the installation has."""

from fastcol.wire.records import Links, Samples, Source, Status
from fastcol_server.features.alerts.notices import Notices
from fastcol_server.features.notifications.destinations import Address, Alertmanager, Origin
from tests.notifications.receivers import Receiver

LOOP = "[closed-loop]\ncommand = ['drain', '{node}']\nfleet-share = 100\n"


def test_each_step_that_it_names_leads_on(watch):
    site = watch(hosts=0)

    def grade():
        site.wait(60)
        answer = site.ask("site")
        unmet = next((one for one in answer["checks"] if not one["met"]), {})
        assert answer["next_step"] == unmet.get("step")
        return answer["level"], unmet.get("check")

    def link(host, near, via, far):
        site.send(Links(*near, site.now, via, [far]), host=host)

    site.send(Samples("gpu", 0, site.now, 30, 2, ["temp"], [[50, 50]]), source=Source.FILE)
    assert grade() == (0, "gpus")  # an import is not monitoring
    hosts = "h1", "h2"
    for host in hosts:
        site.add_host(host, gpus=1)
    assert grade() == (1, "jobs")
    site.add_host("alone", gpus=1)
    site.begin("1", h1=[0], h2=[0])
    for host in hosts:
        assert grade() == (1, "nics")
        link(host, ("gpu", f"GPU-{host}-0"), "pci", ("nic", f"{host}/mlx5_0/1"))
    assert grade() == (1, "cables")
    for host in hosts:
        link(host, ("nic", f"{host}/mlx5_0/1"), "lldp", ("port", f"leaf1/{host}"))
        assert grade() == (1, "cables" if host == "h1" else "nic counters")
    for host in hosts:
        site.parts[host]["nic", f"{host}/mlx5_0/1"] = {"cnp_sent": 5}
    site.status["leaf1"], site.parts["leaf1"] = (
        {},
        {("port", f"leaf1/{h}"): {"net_tx": 5} for h in hosts},
    )
    assert grade() == (1, "switch counters")
    site.parts["leaf1"] |= {("queue", f"leaf1/{host}/3"): {"ecn_marked": 5} for host in hosts}
    assert grade() == (2, "delivery")
    site.send(Status(site.now + 30, {}), host="h2")
    site.pipeline.save_reports()
    assert site.ask("site")["level"] == 1

    with Receiver(503) as receiver:
        sender = Alertmanager(Address(receiver.url), Notices(site.catalog), Origin("s", "", 600))
        site.destinations = [sender]
        site.start()
        sender.after_evaluation(True)
        assert not sender.step() and grade() == (2, "delivery")
        assert sender.step() and grade() == (3, "drains")
    site.polls = True
    assert grade() == (3, "loop")
    site.start(LOOP)
    assert grade() == (3, "loop") and "dry-run = false" in site.ask("site")["next_step"]
    site.start(LOOP + "dry-run = false")
    assert grade() == (4, None)

    site.now += 600  # everything has stopped
    assert site.ask("site")["level"] == 0

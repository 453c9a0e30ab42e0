"""`/metrics`, on the server and on the agent."""

import gzip
import re
import socket
import subprocess
from contextlib import ExitStack, closing
from functools import partial

import pytest

from fastcol.agent import exporter
from fastcol.agent.job_tracker import Attempt, JobTracker
from fastcol.errors import BadInput
from fastcol.exposition import FAMILIES
from fastcol.metrics import BY_NAME, METRICS, Kind
from fastcol.wire.records import Event, Hold, Labels, Samples
from fastcol_server.core.query.request import Parameters
from fastcol_server.features.prometheus import specs
from fastcol_server.features.prometheus.outputs import scrape
from tests.agent.conftest import START, rig  # noqa: F401
from tests.components import free_port
from tests.processes import FASTCOL, fastcol, wait_for
from tests.prometheus.inputs import programs
from tests.prometheus.inputs.exporter import gpu as exported
from tests.prometheus.inputs.site import Site as ScrapedSite
from tests.prometheus.outputs.stack import complaints, fetch, parsed, values
from tests.rig import T0, labels, samples
from tests.site import sighting
from tests.standin import GPU_IS_LOST

MIB = 2**20
UTIL, XID = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_XID_ERRORS"
ENGINE = "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
# A reading in the table's unit, and what dcgm-exporter would show for it.
AS_DCGM = {
    "gpu_util": (87, UTIL, 87),
    "mem_util": (12, "DCGM_FI_DEV_MEM_COPY_UTIL", 12),
    "sm_active": (99.56, "DCGM_FI_PROF_SM_ACTIVE", 0.9956),
    "tensor_active": (92.93, "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 0.9293),
    "dram_active": (69.08, "DCGM_FI_PROF_DRAM_ACTIVE", 0.6908),
    "mem_used": (4845, "DCGM_FI_DEV_FB_USED", 4845),
    "mem_total": (40_535, "DCGM_FI_DEV_FB_FREE", 35_690),
    "power": (409.69, "DCGM_FI_DEV_POWER_USAGE", 409.69),
    "energy": (319_159, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", 319_159_000),
    "temp": (61, "DCGM_FI_DEV_GPU_TEMP", 61),
    "sm_clock": (1215, "DCGM_FI_DEV_SM_CLOCK", 1215),
    "pcie_tx": (31, "DCGM_FI_PROF_PCIE_TX_BYTES", 31 * MIB),
    "nvlink_tx": (300, "DCGM_FI_PROF_NVLINK_TX_BYTES", 300 * MIB),
    "nvlink_rx": (700, "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", 1024),
    "throttle": (0x24, "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", 0x24),
    "remap_failed": (1, "DCGM_FI_DEV_ROW_REMAP_FAILURE", 1),
    "nvlink_errors": (3, "fastcol_nvlink_errors_total", 3),
    "nccl_time": (2.5, "fastcol_nccl_time_seconds", 0.0025),
}


@pytest.fixture
def site(site):
    site.now = T0 + 600  # what comes long after its time is history, and not a live source
    return site


def page(site, at, **parameters):
    site.now = T0 + at
    asked = Parameters(parameters.items(), [*specs.METRICS.parameters], site.now)
    return "".join(scrape.page(site.planner, asked))


def shown(text, name, *keys):
    return {(*map(own.get, keys),): value for own, value in parsed(text).get(name, ())}


def test_names_units_and_labels_are_dcgm_exporters(site):
    site.gpu(3, 0, 60, **{name: reading for name, (reading, _, _) in AS_DCGM.items()})
    own = {"gpu": "3", "model": 'A "B"\\\n', "bus_id": "00000000:1B:00.0", "driver": "580.1"}
    own |= {"serial": "1", "cluster": "north", "row.rack": "7", "UUID": "x", "__name__": "y"}
    site.send(Labels("gpu", "GPU-n1-3", T0 + 45, own))
    found = parsed(page(site, 65))
    assert {name: found[name][0][1] for _, name, _ in AS_DCGM.values()} == {
        name: value for _, name, value in AS_DCGM.values()
    }
    assert "DCGM_FI_DEV_MEMORY_TEMP" not in found
    assert [own for own, _ in found[UTIL]] == [
        {"Hostname": "n1", "hostname": "n1", "gpu": "3", "device": "nvidia3", "UUID": "GPU-n1-3"}
        | {
            "modelName": own["model"],
            "pci_bus_id": own["bus_id"],
            "DCGM_FI_DRIVER_VERSION": "580.1",
        }
        | {"cluster": "north", "row_rack": "7", "site_UUID": "x", "site___name__": "y"}
        | {"exported_by": "fastcol"}
    ]


def test_a_real_exporters_page_comes_out_as_it_went_in(tmp_path, request):
    real = (request.getfixturevalue("samples") / "dcgm/a100_mig.prom").read_text()
    with closing(ScrapedSite(tmp_path)) as site:
        site.now = T0 + 60
        for at in 0, 30:
            site.scrape(real, at)
        ours, lacking = parsed(page(site, 60)), set()
    for name, series in parsed(real).items():
        if name not in ours:
            lacking.add(name.split("_", 3)[3])
            continue
        theirs, value = series[-1]  # its instance's, where it has that metric
        own, found = ours[name][-1]
        if name != XID:
            assert own.items() >= theirs.items()
        resolution = MIB if name.endswith("BYTES") else 1000 if "ENERGY" in name else 0
        assert found == pytest.approx(value, abs=resolution / 2, rel=1e-4), name
    # NVLink's total needs fields that this exporter was not set to give.
    assert lacking == {"VGPU_LICENSE_STATUS", "NVLINK_BANDWIDTH_TOTAL"}


def test_the_engines_activity_is_the_utilisation_where_it_is_not_measured(site):
    site.gpu(0, 0, 60, gpu_util=87, engine_active=85.12)
    site.gpu(1, 0, 60, gpu_util=87)
    site.gpu(2, 0, 60, temp=60)
    assert shown(page(site, 65), ENGINE, "gpu") == {("0",): 0.8512, ("1",): 0.87}


@pytest.mark.parametrize("route", ["scrape", "write"])
def test_the_page_coming_back_in_keeps_no_dead_gpu_or_job_alive(tmp_path, route):
    with closing(ScrapedSite(tmp_path)) as site:
        site.now = T0 + 60
        site.write((UTIL, exported("n1", hpc_job="7"), [(0, 90), (30, 90)]))
        for at in range(60, 180, 15):
            text = page(site, at, jobs="true")
            if route == "scrape":
                site.scrape(text, at)
            else:
                found = parsed(text).items()
                site.write(*((name, own, [(at, n)]) for name, some in found for own, n in some))
        assert text == "" and site.total("gpu_util", "seconds") == 60
        assert site.holds("n1") == [("7", 0, 60, 1)] and not site.catalog.metrics.first_senders()
        assert site.sender("t1" if route == "scrape" else "unknown")["status"]["refused_samples"]
        assert not site.sender("n1")["status"].get("refused_samples")


def test_promtool_takes_every_metric_of_the_table(site):
    names = {"gpu": "GPU-a", "host": "n1", "nic": "n1/mlx5_0/1", "queue": "n1/mlx5_0/1/3"}
    for metric in METRICS:
        kind = metric.entities[0]
        site.send(Samples(kind, names[kind], T0, 30, 2, [metric.name], [[1, 1]]))
    site.send(Event("gpu", "GPU-a", T0, "xid", "", {"xid": 48}))
    counts = dict.fromkeys(("batches", "refused", "rejected", "free_bytes", "memory_bytes"), 1)
    counts["forwarding"] = dict.fromkeys(("lag_s", "sent", "refused", "failures"), 1)
    text = page(site, 65) + "".join(scrape.own_figures(counts))
    assert parsed(text).keys() >= {family.name for family in FAMILIES}
    assert complaints(text) == []
    for family in FAMILIES[: len(METRICS)]:  # a new unit needs its base unit
        metric = BY_NAME[next(iter(family.terms))]
        bare = f"fastcol_{metric.name}" + "_total" * (metric.kind == Kind.COUNTER)
        assert family.name != bare or not metric.unit


def test_a_silent_gpu_vanishes_and_the_others_stay(site):
    site.send(samples([5000] * 40, metric="gpu_util"), samples([100] * 200, entity="GPU-b"))
    site.send(samples([7000] * 200, metric="gpu_util", entity="GPU-b"))
    assert shown(page(site, 100), UTIL, "UUID") == {("GPU-a",): 50, ("GPU-b",): 70}
    assert shown(page(site, 115), UTIL, "UUID") == {("GPU-b",): 70}
    assert page(site, 400) == ""


def test_a_lost_gpu_goes_at_once_but_its_xid_shows_and_then_clears(site):
    site.gpu(0, 0, 60, gpu_util=99)
    site.gpu(1, 0, 900, gpu_util=50)
    site.send(
        Event("gpu", "GPU-n1-0", T0 + 60, "xid", "", {"xid": 79}),
        Event("gpu", "GPU-n1-0", T0 + 61, "gpu_lost", "", {}),
        *(Event("gpu", "GPU-n1-1", T0 + at, "xid", "", {"xid": 13}) for at in (100, 500)),
    )
    assert shown(page(site, 62), UTIL, "gpu") == {("1",): 50}
    assert shown(page(site, 62), XID, "gpu", "err_code") == {("0", "79"): 79, ("1", "0"): 0}
    assert shown(page(site, 200), XID, "gpu") == {("0",): 79, ("1",): 13}
    assert shown(page(site, 450), XID, "gpu") == {("1",): 0}
    assert shown(page(site, 510), "fastcol_xid_timestamp_seconds", "gpu") == {("1",): T0 + 500}


def test_mig_instances_bear_their_gpus_uuid_and_count_once(site):
    site.gpu(0, 0, 60, mem_used=30, power=250)
    for instance in (1, 2):
        name = f"GPU-n1-0/{instance}/3g.40gb"
        site.send(Samples("mig", name, T0, 30, 2, ["mem_used"], [[10 * instance] * 2]))
    keys = "UUID", "gpu", "GPU_I_ID", "GPU_I_PROFILE"
    assert shown(page(site, 65), "DCGM_FI_DEV_FB_USED", *keys) == {
        ("GPU-n1-0", "0", "1", "3g.40gb"): 10,
        ("GPU-n1-0", "0", "2", "3g.40gb"): 20,
    }
    assert shown(page(site, 65), "DCGM_FI_DEV_POWER_USAGE", "GPU_I_ID") == {(None,): 250}


def test_job_labels_come_on_request_and_a_shared_gpu_stays_one_series(site):
    for gpu in range(4):
        site.gpu(gpu, 0, 120, gpu_util=50)
    pods = {"gpus": [1], "ended": False, "scheduler": "kubernetes"}
    site.deliver(
        sighting("6", 0, 30, user="u0"),
        sighting("7_1", 30, 100, ended=False, user="u1", account="a"),
        *(sighting(f"ml/p{i}", 0, 90 + i, share=1 / 3, **pods) for i in range(3)),
        sighting("8", 0, 110, gpus=[2]),
    )
    assert "hpc_job" not in page(site, 120)
    text = page(site, 120, jobs="true")
    assert shown(text, UTIL, "gpu", "hpc_job", "user", "namespace", "pod", "shared").keys() == {
        ("0", "7_1", "u1", None, None, None),
        ("1", None, None, "ml", "p0,p1,p2", "true"),
        *((gpu, None, None, None, None, None) for gpu in "23"),
    }
    shares = shown(text, "fastcol_job_share_ratio", "gpu", "pod")
    assert shares == pytest.approx({("0", None): 1, **{("1", f"p{i}"): 1 / 3 for i in range(3)}})


def test_parameters_narrow_the_page_or_are_refused(site):
    site.send(labels(cluster="north"), samples([60] * 30), samples([70] * 30, entity="GPU-b"))
    assert shown(page(site, 30, where="cluster=north"), "DCGM_FI_DEV_GPU_TEMP") == {(): 60}
    assert page(site, 30, kind="host") == ""
    for wrong in {"jobs": "yes"}, {"where": "clutser=north"}, {"kind": "cpu"}:
        with pytest.raises(BadInput):
            page(site, 30, **wrong)


def test_the_route_is_for_those_who_see_everything(secured):
    statuses = {
        who: secured.request("/metrics", None, secured.bearer(who))[0] for who in secured.tokens
    }
    assert statuses == {"admin": 200, "staff": 200, "user": 403, "ingest": 403}
    assert secured.request("/metrics")[0] == 401
    packed = {**secured.bearer("staff"), "Accept-Encoding": "gzip"}
    assert b"\nfastcol_batches_total " in gzip.decompress(
        secured.request("/metrics", None, packed)[1]
    )
    assert secured.request("/metrics?jobs=1", None, secured.bearer("staff"))[0] == 400


def test_the_agents_page_follows_its_gpus(rig):  # noqa: F811
    made = rig("h100", 2, before=lambda host: [host.pin(i, gpu_util=40 + i) for i in (0, 1)])
    ledger, subject = JobTracker(None), made.gpus[0].subject
    ledger.attempts["9"] = Attempt("9", {"scheduler": "slurm", "user": "u1"})
    ledger.attempts["9"].open[subject] = Hold(*subject, START, START, 1)

    def after(seconds, name, *keys, ledger=None):
        made.run(seconds)
        return shown(exporter.page(made.collector, ledger, made.host.control.clock), name, *keys)

    assert after(35, UTIL, "gpu", "hpc_job") == {("0", None): 40, ("1", None): 41}
    assert after(0, ENGINE, "gpu") == {("0",): 0.4, ("1",): 0.41}
    assert after(0, UTIL, "hpc_job", "user", ledger=ledger) == {("9", "u1"): 40, (None, None): 41}
    assert len(after(0, "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "gpu")) == 2
    made.host.fail(1, GPU_IS_LOST)
    made.collector.event(made.gpus[1].subject, "xid", xid=79)
    assert after(6, UTIL, "gpu") == {("0",): 40}
    assert after(90, XID, "gpu") == {("0",): 0, ("1",): 79}
    assert after(210, XID, "gpu") == {("0",): 0}


def exchange(address, request):
    with socket.create_connection(address, 30) as connection:
        connection.sendall(request)
        try:
            return connection.makefile("rb").read()
        except ConnectionError:
            return b""


@pytest.mark.slow
def test_prometheus_scrapes_the_server_and_an_agent(secured, standin, tmp_path):
    host, address = standin("mig", 2), ("127.0.0.1", free_port())
    host.pin(1, gpu_util=73, sm_active=55.5, power=612.5)
    own = f"127.0.0.1:{address[1]}"
    options = ["--server", secured.listen, "--token-file", secured.token_file("ingest")]
    options += ["--host", "live1", "--host-root", tmp_path, "--metrics-listen", own]
    options += ["--send-every", "300ms", "--metrics-jobs"]
    jobs = (
        {"job_name": "agent", "static_configs": [{"targets": [own]}]},
        {
            "job_name": "server",
            "static_configs": [{"targets": [secured.url.removeprefix("http://")]}],
            "params": {"jobs": ["true"]},
            "authorization": {"credentials_file": str(secured.token_file("staff"))},
            "metric_relabel_configs": [
                {"source_labels": ["Hostname"], "regex": "(.+)", "target_label": "instance"}
            ],
        },
    )
    with ExitStack() as stack:
        command = [*FASTCOL, "agent", "--state", tmp_path / "state", *options]
        agent = stack.enter_context(subprocess.Popen(command, env=host.environ))
        stack.callback(agent.terminate)
        config = {"global": {"scrape_interval": "2s"}, "scrape_configs": jobs}
        ask = partial(values, stack.enter_context(programs.prometheus(tmp_path, config)))
        wait_for(lambda: ask('DCGM_FI_PROF_SM_ACTIVE{gpu="1"}') == [0.555] * 2, 90)
        assert ask("up") == [1, 1]
        assert ask('DCGM_FI_DEV_POWER_USAGE{instance="live1",gpu="1"}') == [612.5]
        instances = f'DCGM_FI_DEV_FB_USED{{UUID="{host.uuids[0]}"}}'
        assert ask(f"count({instances}) by (GPU_I_ID)") == [2] * 4
        assert ask(f'count({ENGINE}{{GPU_I_ID!=""}}) by (job)') == [4, 4]
        # Both give a GPU the same labels, so a site can change from one to the other.
        assert ask(f"count({instances}) without (job, instance)") == [2] * 4
        assert complaints(fetch(f"http://{own}/metrics")) == []

        for _ in range(2 * exporter.CONNECTIONS):
            stack.enter_context(socket.create_connection(address, 30))
        for request, status in {
            b"GET /metrics?x HTTP/1.0": b"200",
            b"GET / HTTP/1.1": b"404",
            b"POST /metrics HTTP/1.1": b"405",
            b"\x16\x03\x01": b"400",
        }.items():
            assert exchange(address, request + b"\r\n\r\n").split()[1] == status
        assert exchange(address, b"HEAD /metrics HTTP/1.1\r\n\r\n").endswith(b"\r\n\r\n")
        assert exchange(address, b"x" * 2 * exporter.HEAD_BYTES) == b""
        with open(f"/proc/{agent.pid}/maps") as maps:
            assert not re.search("libssl|numpy|aiohttp", maps.read())
        other = ("--state", tmp_path / "other", *options)
        second = fastcol("agent", *other, env=host.environ, check=False)
        assert "choose another with --metrics-listen" in second.stderr and agent.poll() is None

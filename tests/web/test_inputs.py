import time

import pytest

from fastcol.wire.records import Batch, Source, Status
from tests.processes import wait_for
from tests.prometheus.inputs.exporter import WRITE, write_request

pytestmark = pytest.mark.slow


def test_failing_targets_and_refused_series_show_among_the_senders(server, visit):
    now = int(time.time())
    down = {"state": "down", "interval_s": 30, "error": "it answered <b>503</b>"}
    server.send(Batch("n2", Source.SCRAPE, [Status(now, down)]))
    buckets = write_request(("wait_bucket", {"le": "1", "instance": "n1:9100"}, [(now, 1)]))
    server.request("/api/v1/write", buckets, WRITE)
    wait_for(lambda: len(server.get("senders")["senders"]) == 2)
    failing, refusing = visit(server.url, "#/agents").rows("Senders")
    assert (failing[0], failing[2], failing[-1]) == ("n2", "scrape failing", down["error"])
    assert (refusing[0], refusing[-3]) == ("n1", "1") and "wait_bucket" in refusing[-1]

"""A private server with an hour of three GPUs and two jobs, long ago."""

import time

from fastcol.wire.records import Samples
from fastcol_server.core.auth.tokens import Token, Tokens
from tests.processes import Server
from tests.rig import T0, labels
from tests.site import HOUR, Site, sighting

ODD_MODEL = '=H100, "PCIe"\r\nü'


class Secured(Server):
    def __init__(self, data):
        data.mkdir(0o700)
        site = Site(data)
        site.now = int(time.time())
        site.gpu(0, 0, HOUR, gpu_util=40, power=200.25)
        site.gpu(1, 0, HOUR // 2, gpu_util=60)
        site.gpu(0, 0, HOUR, host="n2", model=ODD_MODEL, gpu_util=90)
        site.send(Samples("gpu", "GPU-n1-0", T0, 30, 3, ["energy"], [[1000, 4000, 10_000]]))
        site.send(labels("GPU-n1-1", T0 + 1, gpu="1", model="H100", rack="r1"))
        site.deliver(
            sighting("1", 0, 600, user="u1", account="a"),
            sighting("2", 600, HOUR, user="u2", account="b"),
        )
        kinds = {"admin": {"role": "admin"}, "ingest": {"role": "ingest"}}
        kinds |= {"staff": {"all_jobs": True}, "user": {"user": "u1"}}
        create = site.catalog[Tokens].create
        self.tokens = {who: create(Token(**fields), site.now)[1] for who, fields in kinds.items()}
        site.close()
        keep = ("--keep-1s", "100y", "--keep-30s", "100y", "--keep-1h", "100y")
        super().__init__(data, "--private", *keep)

    def bearer(self, who):
        return {"Authorization": f"Bearer {self.tokens[who]}"}

    def token_file(self, who):
        path = self.data.parent / who
        path.write_text(self.tokens[who])
        return path

"""Prints the OpenAPI description, with the demo's routes."""

import json
import tempfile
from contextlib import closing
from pathlib import Path

from tests.processes import Server
from tests.rig import Rig

with tempfile.TemporaryDirectory() as data:
    with closing(Rig(Path(data))) as rig:
        rig.catalog.mark_simulated()
    with Server(data) as server:
        print(json.dumps(server.get("openapi.json")))

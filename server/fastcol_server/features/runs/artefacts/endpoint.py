"""`GET /api/v1/artefacts`."""

import re
from functools import partial

from fastcol import limits
from fastcol.errors import BadInput
from fastcol_server.core.inventory.scope import Scope
from fastcol_server.core.query.endpoints import Endpoint, Json
from fastcol_server.core.query.planner import Planner
from fastcol_server.core.query.request import Parameters
from fastcol_server.features.runs import specs
from fastcol_server.features.runs.artefacts.copies import Copies
from fastcol_server.features.runs.artefacts.space import counted_bytes
from fastcol_server.features.runs.artefacts.tables import Artefact, Artefacts, Filter
from fastcol_server.features.runs.tables.runs import Runs

_SHOWN = ("id", "run", "name", "step", "bytes", "files", "sha256", "saved", "last_read", "cold")


def describe(artefact: Artefact) -> Json:
    shown = {name: getattr(artefact, name) for name in _SHOWN}
    return shown | {"saved": int(artefact.saved), "cold": bool(artefact.cold)}


def whole_number(name: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,16}", text) or int(text) > 2**53:
        raise BadInput(f"'{name}' must be a whole number from 0, not '{text[:64]}'")
    return int(text)


def _usage(copies: Copies) -> Json:
    settings = copies.settings()
    cold = settings.cold_store
    return {
        "stored_bytes": counted_bytes(copies),
        "quota_bytes": settings.quota_bytes,
        "cold_bytes": None if cold is None else copies.stores()[cold].bytes,
    }


def _list(planner: Planner, scope: Scope, parameters: Parameters) -> Json:
    catalog = planner.catalog
    wanted = Filter(
        parameters.all("id"),
        parameters.all("run"),
        parameters.all("name"),
        [whole_number("step", text) for text in parameters.all("step")],
        parameters.one("search"),
        *parameters.range(),
    )
    most = parameters.count("limit", 1000, limits.ARTEFACTS_LISTED)
    skip = (parameters.count("page", 1, 10**6) - 1) * most
    found = catalog[Artefacts].find(wanted, partial(catalog[Runs].may_read, scope), most + 1, skip)
    return {
        "artefacts": [describe(artefact) for artefact in found[:most]],
        "more": len(found) > most,
        # How much an upload adds to this would tell whether another user has the same bytes.
        "usage": None if scope.is_private else _usage(catalog[Artefacts].copies),
    }


ENDPOINTS = {"artefacts": Endpoint(specs.ARTEFACTS, _list, is_scoped=True)}

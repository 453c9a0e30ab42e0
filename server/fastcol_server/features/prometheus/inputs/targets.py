"""The exporters to scrape: those given by address, and those in Prometheus's file_sd files."""

import glob
import os
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import orjson
from msgspec import Meta, Struct

from fastcol import limits
from fastcol.cli.values import RESERVED_LABELS
from fastcol.errors import BadInput
from fastcol.sources.exporters.exposition import exporter_url
from fastcol_server.core.util.fields import Key, Name, convert

SITE_LABELS_MAX = limits.LABELS_ON_ENTITY - len(RESERVED_LABELS) - 2
_HOST_LABELS = ("host", "node", "Hostname", "hostname")


class Target(NamedTuple):
    url: str
    host: str | None = None  # wins over the name that the exporter gives
    labels: tuple[tuple[str, str], ...] = ()


class _Group(Struct, forbid_unknown_fields=True):
    targets: list[str]
    labels: Annotated[dict[Name, Key], Meta(max_length=SITE_LABELS_MAX)]


def find_files(patterns: Sequence[str]) -> list[str]:
    """A pattern may match nothing yet; a plain name must be there."""
    found = (sorted(glob.glob(one)) if glob.has_magic(one) else [one] for one in patterns)
    return [path for paths in found for path in paths]


def read_targets(path: str) -> list[Target]:
    try:
        with open(path, "rb") as file:
            data = file.read().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise BadInput(f"cannot read the targets in {path}: {error.strerror}") from None
    try:
        groups = _parse(data, os.path.splitext(path)[1].lower())
        if type(groups) is not list or not all(type(group) is dict for group in groups):
            raise BadInput('it must be a list, such as [{"targets": ["node1:9400"]}]')
        return [target for group in groups for target in _of_group(group)]
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _parse(data: bytes, extension: str) -> Any:
    if extension not in (".yml", ".yaml"):
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError as error:
            raise BadInput(f"it is not JSON, and its name does not end in .yml: {error}") from None
    import yaml  # 1 MiB, for which most servers have no use

    try:
        return yaml.load(data, yaml.BaseLoader) or []  # all is text, so that rack 01 stays 01
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"it is not YAML: {' '.join(str(error).split())}") from None


def _of_group(given: dict[str, Any]) -> Iterator[Target]:
    # Generators and YAML write "none" in many ways.
    filled = {"targets": given.get("targets") or [], "labels": given.get("labels") or {}}
    group = convert(given | filled, _Group)
    labels = group.labels
    for name, text in labels.items():
        if not text.isprintable():
            raise BadInput(f"the label '{name}' needs a printable value, not {text!r}")
    host = next(filter(None, map(labels.get, _HOST_LABELS)), None)
    unwanted = {*RESERVED_LABELS, *_HOST_LABELS}
    site = [(k, v) for k, v in labels.items() if v and k not in unwanted and k[:2] != "__"]
    scheme, path = labels.get("__scheme__", "http"), labels.get("__metrics_path__", "/metrics")
    for address in group.targets:
        yield Target(exporter_url(address, scheme, path), host, tuple(sorted(site)))

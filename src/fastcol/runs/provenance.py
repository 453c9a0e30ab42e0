"""What a run was made with: its configuration, command, code and packages."""

import dataclasses
import enum
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import orjson

from fastcol import limits
from fastcol.errors import BadInput
from fastcol.runs.forking import output_of
from fastcol.runs.redaction import is_secret, redact, redact_command, redact_settings

GIT_S = 20
DEPTH_MAX = 16
COMMAND_CHARS_MAX = 32_768


def flat_config(config: object) -> dict[str, Any]:
    """Plain JSON, with dots between the names of nested settings."""
    if config is not None and _fields(config) is None:
        raise BadInput(
            f"config takes a mapping, a dataclass or a namespace, not {type(config).__name__}"
        )
    flat = redact_settings(dict(_settings(_fields(config) or {}, "", 0)))
    if (size := len(orjson.dumps(flat))) > limits.RUN_CONFIG_BYTES:
        raise BadInput(
            f"config has {size:,} bytes as JSON, and the limit is {limits.RUN_CONFIG_BYTES:,}"
        )
    return flat


def _fields(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type):
        return None
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    for method in ("_asdict", "model_dump", "to_dict"):
        if hasattr(type(value), method) and isinstance(found := getattr(value, method)(), Mapping):
            return found
    return vars(value) if type(value).__name__.endswith("Namespace") else None


def _settings(fields: Mapping[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in fields.items():
        name = prefix + _text(key)
        if depth < DEPTH_MAX and not is_secret(name) and (inner := _fields(value)):
            yield from _settings(inner, f"{name}.", depth + 1)
        else:
            yield name, _plain(value, depth)


def _plain(value: Any, depth: int) -> Any:
    if depth >= DEPTH_MAX:
        return "..."
    if isinstance(value, enum.Enum):
        return value.name
    if hasattr(value, "tolist") and not isinstance(value, type):  # numpy's and torch's
        value = value.tolist()
    if value is None or type(value) is bool or (type(value) is int and abs(value) < 2**63):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if (fields := _fields(value)) is not None:
        return dict(_settings(fields, "", depth + 1))
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [_plain(item, depth + 1) for item in value]
    # An object's address would make every run differ from every other.
    return re.sub(r" at 0x[0-9a-f]+(?=>)", "", _text(value))


def _text(value: object) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return str(value).encode(errors="backslashreplace").decode()


def command() -> list[str]:
    given, processes = sys.orig_argv, sys.modules.get("multiprocessing")
    # A child of spawn or of the fork server has its parent's arguments only in `argv`.
    if processes and "from multiprocessing." in " ".join(given):
        given = [sys.executable, *sys.argv]
    words, room = list[str](), COMMAND_CHARS_MAX
    for word in redact_command([_text(word) for word in given]):
        if (room := room - len(word) - 3) < 0:
            return [*words, "..."]
        words.append(word)
    return words


def script_folder() -> str:
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script and not re.search(r"/(site|dist)-packages/", script):
        return str(os.path.dirname(os.path.abspath(script)))
    return "."


def code(folder: str, with_diff: bool) -> dict[str, Any]:
    """Nothing outside a git repository. Files that git does not track leave a tree clean."""
    status = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no")
    if status is None:
        return {}
    head = dict(re.findall(r"^# branch\.(oid|head) ([^(].*)$", status, re.M))
    dirty = any(not line.startswith("#") for line in status.splitlines())
    found = {"commit": head.get("oid"), "branch": head.get("head"), "dirty": dirty}
    if (
        with_diff
        and dirty
        and (diff := _git(folder, "diff", "--no-color", "--no-ext-diff", "HEAD"))
    ):
        most = limits.RUN_DIFF_CHARS
        cut = f"\n[cut at {most:,} characters]\n" if len(diff) > most else ""
        found["diff"] = redact(diff[: 2 * most])[:most] + cut
    return found


def _git(folder: str, *words: str) -> str | None:
    output = output_of(["git", "--no-optional-locks", "-C", folder, *words], GIT_S)
    return None if output is None else output.decode(errors="replace")


def packages() -> dict[str, str]:
    """From folders' names alone: reading each one's metadata is slow on a shared file system."""
    found: dict[str, str] = {}
    for folder in list(sys.path):
        with suppress(OSError):
            for entry in sorted(os.listdir(folder or ".")):
                if match := re.fullmatch(r"([\w.]+)-(\d[^-]*)(-py.*)?\.(dist|egg)-info", entry):
                    found.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), _text(match[2]))
    return dict(sorted(found.items()))

"""Fills a command's options from flags, then FASTCOL_* variables, then a TOML file."""

import argparse
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fastcol.errors import BadInput

SYSTEM_CONFIG = "/etc/fastcol/fastcol.toml"
# These commands act on another command's process or files, and so read its table too.
ALSO_READS = {
    "up": ("server", "agent"),
    **dict.fromkeys(("backup", "restore", "verify", "token", "migrate"), ("server",)),
    **dict.fromkeys(("detach", "attach", "doctor"), ("agent",)),
}
# Keys that mean the same to every command, and so may stand above the tables.
SHARED_KEYS = ("url", "token-file", "ca-file", "client-cert", "client-key", "tz")
BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


def add_config_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config", metavar="FILE", help=f"a TOML file of options (default: {SYSTEM_CONFIG})"
    )


def add_format_option(parser: argparse.ArgumentParser, *, has_rows: bool = True) -> None:
    choices = ("table", "csv", "json") if has_rows else ("table", "json")
    text = "of the output (default: table)"
    parser.add_argument("--format", choices=choices, default="table", help=text)


def parse_options(
    parser: argparse.ArgumentParser, command: str, words: Sequence[str], environ: Mapping[str, str]
) -> argparse.Namespace:
    add_config_option(parser)
    options = {
        action.option_strings[-1]: action
        for action in parser._actions
        if action.option_strings and action.dest != "help"
    }
    words = _join_negative_values(words, options)
    given = {word.partition("=")[0] for word in words} & options.keys()
    layers: list[dict[str, tuple[str, Any]]] = [{}]
    for flag in options:
        name = "FASTCOL_" + flag[2:].upper().replace("-", "_")
        if environ.get(name):
            layers[0][flag] = (name, environ[name])
    finder = type(parser)(parser.prog, add_help=False, allow_abbrev=False)
    finder.add_argument("--config", default=environ.get("FASTCOL_CONFIG"))
    layers += _config_layers(finder.parse_known_args(words)[0].config, command, options)

    if environ.get("FASTCOL_TOKEN"):  # a variable, so it too wins over the file
        for layer in layers[1:]:
            layer.pop("--token-file", None)

    extra: list[str] = []
    for layer in layers:
        for flag, (origin, value) in layer.items():
            if not given & _with_excluded(parser, options[flag]):
                extra += _as_words(flag, options[flag], origin, value)
                given.add(flag)
    return parser.parse_args([*extra, *words])


def _join_negative_values(words: Sequence[str], options: Mapping[str, Any]) -> list[str]:
    """argparse would take the `-90d` of `--from -90d` for a flag."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in options and re.match(r"-\d", word):
            joined[-1] += "=" + word
        else:
            joined.append(word)
    return joined


def _with_excluded(parser: argparse.ArgumentParser, action: argparse.Action) -> set[str]:
    """The option and those it excludes: `--data` as a flag overrides FASTCOL_URL."""
    actions = [action]
    for group in parser._mutually_exclusive_groups:
        if action in group._group_actions:
            actions += group._group_actions
    return {rival.option_strings[-1] for rival in actions}


def _config_layers(
    path: str | None, command: str, options: Mapping[str, Any]
) -> list[dict[str, tuple[str, Any]]]:
    if path is None and not os.path.exists(SYSTEM_CONFIG):
        return []
    import tomllib  # an agent with no file saves its memory

    path = path or SYSTEM_CONFIG
    try:
        with open(path, encoding="utf-8-sig") as file:
            config = tomllib.loads(file.read())
    except (OSError, ValueError) as error:
        raise BadInput(f"cannot read the config file {path}: {error}") from None
    for key, value in config.items():
        if not isinstance(value, dict) and key.replace("_", "-") not in SHARED_KEYS:
            raise BadInput(
                f"{path}: '{key}' belongs under a command's table, such as [server] or [agent]; "
                f"only {', '.join(SHARED_KEYS)} may stand at the top"
            )
    layers = []
    for table in (command, *ALSO_READS.get(command, ()), None):
        entries = config if table is None else config.get(table)
        if not isinstance(entries, dict):
            continue
        layer = {}
        for key, value in entries.items():
            flag = "--" + key.replace("_", "-")
            if flag == "--token-file" and table == "agent" != command:
                continue  # the agent's token cannot read
            if flag in options and (table or not isinstance(value, dict)):
                layer[flag] = (f"{key} in {path}", value)
            elif table == command:
                raise BadInput(f"{path}: [{command}] has no option '{key}'")
        layers.append(layer)
    return layers


def _as_words(flag: str, action: argparse.Action, origin: str, value: Any) -> list[str]:
    if action.nargs == 0:
        if str(value).lower() not in BOOLEANS:
            raise BadInput(f"{origin} must be true or false, not {value!r}")
        return [flag] if BOOLEANS[str(value).lower()] else []
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    elif isinstance(value, str) and isinstance(action, argparse._AppendAction):
        value = value.split(",")
    items = [str(item) for item in (value if isinstance(value, list) else [value])]
    if callable(action.type):
        try:
            for item in items:
                action.type(item)
        except (ValueError, argparse.ArgumentTypeError) as error:
            raise BadInput(f"{origin}: {error}") from None
    return [f"{flag}={item}" for item in items]

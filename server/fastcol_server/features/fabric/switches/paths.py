"""gNMI paths as text."""

import re

_ELEMENT = re.compile(r"([^/\[\]]+)((?:\[[^\]]*\])*)")
_KEY = re.compile(r"\[([^=\]]+)=([^\]]*)\]")


def elements(path: str) -> list[tuple[str, dict[str, str]]]:
    """Each with its keys, whose values may hold slashes."""
    return [(name, dict(_KEY.findall(keys))) for name, keys in _ELEMENT.findall(path)]

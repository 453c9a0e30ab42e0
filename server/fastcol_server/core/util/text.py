"""Text from a file or a command, made fit to store or to show."""

import re

from fastcol import limits

_CONTROLS = re.compile(r"[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def one_line(text: str, most: int = limits.TEXT_CHARS) -> str:
    """Line ends and tabs become spaces, and other control characters the replacement character."""
    if not text.isprintable():
        text = _CONTROLS.sub("\ufffd", re.sub(r"[^\S ]", " ", text))
    return text[:most]


def quote(text: str) -> str:
    """A cell or a line, short and safe to print in a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")

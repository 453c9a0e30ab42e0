"""Users' text, made safe to print."""

import re

# What drives a terminal, reorders a line, or cannot be encoded. Tabs and line ends may stay.
CONTROLS = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)"
)


def printable(text: str) -> str:
    """As one line, with all that is not visible spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def without_controls(text: str) -> str:
    """For text that may have several lines."""
    return CONTROLS.sub(lambda match: printable(match[0]), text)

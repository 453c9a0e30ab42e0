"""Finds the series of single processes. As custom metrics, their labels would be in names that all
viewers see for good: command lines hold secrets, and each new pid would use up a name."""

import re
from collections.abc import Mapping

_FAMILY = "nvml.gpu.processes."
_ALWAYS = re.compile(
    r"(?i)(^|[._-])((process|parent|p)?pid|process.?id|(cmd|command).?(line|args)|argv)$"
)
# Others use these for a word such as a database's SELECT, which is harmless.
_SOMETIMES = re.compile(r"(?i)(^|[._-])(cmd|command|args|arguments|process(.?name)?)$")


def is_of_process(name: str, labels: Mapping[str, str]) -> bool:
    return name.startswith(_FAMILY) or any(
        _ALWAYS.search(label) or (_SOMETIMES.search(label) and re.search(r"[\s/=]", text))
        for label, text in labels.items()
    )


def names_process(metric: str) -> bool:
    """The same, for a custom metric's name."""
    name, *parts = metric.split("/")
    # A checksum shows that some characters were replaced, and so that these may have been spaces.
    blank = " " if re.search(r"-[0-9a-f]{8}$", metric) else "_"
    pairs = (part.partition(":") for part in parts)
    return is_of_process(name, {label: text.replace("_", blank) for label, _, text in pairs if _})

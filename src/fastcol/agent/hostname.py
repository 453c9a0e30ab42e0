"""The host's name, which the system may learn only after the agent has started."""

import socket

# Stands for the host in all records until they are sent.
UNNAMED = "localhost"


def system_name() -> str | None:
    """None while the system has one of the names that stand for having none."""
    name = socket.gethostname()
    first = name.partition(".")[0].lower()
    is_none = first in ("", "(none)", "localhost", "localhost4", "localhost6")
    return None if is_none else name


def renamed(text: str, host: str) -> str:
    """The id of the host, of one of its NICs or queues, or of a process that counts as a job."""
    rest = text.removeprefix(UNNAMED)
    if rest == text or rest[:1] not in ("", "/", ":"):
        return text
    return (host[:200] if rest.startswith(":") else host) + rest

"""The labels that the name of a NIC, a switch port or a queue implies."""

from collections.abc import Container, Mapping

FABRIC_KINDS = ("nic", "port", "queue")


def implied_labels(
    kind: str, name: str, reported: Mapping[str, str], nics: Container[str]
) -> dict[str, str]:
    """A queue is a NIC's if it says so or that NIC is known; else it is a port's."""
    labels = dict(reported)
    if kind == "queue":
        name, _, labels["class"] = name.rpartition("/")
        kind = "nic" if "nic" in reported or name in nics else "port"
    host, slash, rest = name.partition("/")
    if slash and host:
        labels["host"] = host
    if kind == "nic":
        labels["nic"] = rest or name
    else:
        labels["switch"], labels["port"] = labels["host"], name
    return {label: value for label, value in labels.items() if value}


def name_of(kind: str, labels: Mapping[str, str]) -> tuple[str, str]:
    """The kind and name of a NIC or a port, or of the one that a queue belongs to."""
    if kind == "nic" or (kind == "queue" and "nic" in labels):
        return "nic", f"{labels['host']}/{labels['nic']}"
    return "port", labels.get("port", "")

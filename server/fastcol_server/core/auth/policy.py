"""Who must sign in to the HTTP port, and how."""

import ipaddress
from collections.abc import Sequence
from typing import NamedTuple


class Policy(NamedTuple):
    auth: bool = False  # without it, whoever connects is an admin
    private: bool = False
    user_header: str | None = None
    groups_header: str | None = None
    admins: Sequence[str] = ()  # users, and groups with @ in front
    prefix: str = ""
    host_names: Sequence[str] | None = ()  # those allowed besides loopback's; None for any
    uids: Sequence[int] = ()  # the accounts of this machine that are admins with no token
    own_names: Sequence[str] = ()  # the names that they may call it by, besides any address


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")

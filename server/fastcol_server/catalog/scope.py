"""What a caller may see. Every read of the catalog takes one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    hosts: frozenset[str] | None = None  # None for all

    def allows(self, host: str | None) -> bool:
        return self.hosts is None or host in self.hosts


EVERYTHING = Scope()

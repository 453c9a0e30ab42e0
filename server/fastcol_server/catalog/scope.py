"""What a caller may see. Every read of the catalog takes one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    """Everything, or the jobs of one user and of some accounts, with their GPUs for that time."""

    user: str | None = None
    accounts: frozenset[str] = frozenset()

    @property
    def is_private(self) -> bool:
        return self.user is not None


EVERYTHING = Scope()

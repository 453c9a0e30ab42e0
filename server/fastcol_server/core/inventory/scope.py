"""What a caller may see. Every read of the catalog takes one."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scope:
    """Everything, or the jobs of one user and of some accounts, with their GPUs for that time."""

    user: str | None = None
    accounts: frozenset[str] = frozenset()
    # The name, or "", of one who sees all jobs but is no admin. It selects no rows, so it is left
    # out of comparisons, and such callers share their caches.
    viewer: str | None = field(default=None, compare=False)

    @property
    def is_private(self) -> bool:
        return self.user is not None

    def acts_for(self, user: str | None) -> bool:
        """Whether the caller is that user, or an admin."""
        name = self.user if self.is_private else self.viewer
        return name is None or name == user


EVERYTHING = Scope()

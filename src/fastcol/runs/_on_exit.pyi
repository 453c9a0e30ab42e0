def run_at_failure(words: list[bytes], seconds: int) -> None:
    """The exit waits so long for the command. Without glibc, it is never run."""

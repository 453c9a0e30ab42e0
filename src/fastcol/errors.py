"""Errors whose message is written for the user."""


class FastcolError(Exception):
    """The CLI prints it without a traceback."""


class BadInput(FastcolError):
    """A file, option, query or batch is wrong; sending it again will not help."""


class Unavailable(FastcolError):
    """The same request may work later: a server is down, or a disk is full."""

"""`--agent-token-file`: the agents' first token, made by the server's start."""

import logging
import os
import time
from functools import partial
from pathlib import Path

from fastcol.errors import BadInput
from fastcol.wire.credentials import Credentials
from fastcol_server.core.auth.tokens import Token, Tokens

log = logging.getLogger(__name__)


def provide(tokens: Tokens, path: Path) -> None:
    """A file that is there is never changed, so that a restart does not undo a revocation."""
    now = int(time.time())
    if os.path.lexists(path):
        if not tokens.check(Credentials(str(path)).token(), now, with_suspended=True):
            log.warning(
                "the token in %s is unknown, revoked or expired: remove the file, and the next "
                "start makes another",
                path,
            )
        return
    token, secret = tokens.create(Token(role="ingest", name="agents"), now)
    try:
        with open(path, "x", opener=partial(os.open, mode=0o600)) as file:
            file.write(f"{secret}\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        tokens.revoke(token.id)
        raise BadInput(f"cannot write --agent-token-file {path}: {error.strerror}") from None
    log.info("%s now holds the ingest token %s, for the agents' --token-file", path, token.id)

"""What a sender or a command needs to be let in: a token, and TLS."""

import argparse
import os
import re
from typing import TYPE_CHECKING, NamedTuple

from fastcol.errors import BadInput

if TYPE_CHECKING:
    import ssl

TOKEN_PATTERN = r"fastcol_([0-9a-f]{12})_[0-9a-f]{64}"
TOKEN_VARIABLE = "FASTCOL_TOKEN"


def add_options(parser: argparse.ArgumentParser) -> None:
    """There is no flag for the token itself: every user of a machine can read command lines."""
    add = parser.add_argument_group("being let in by the server").add_argument
    text = f"a file that holds the token (default: the variable {TOKEN_VARIABLE} holds it)"
    add("--token-file", metavar="FILE", help=text)
    add("--ca-file", metavar="FILE", help="who signed the server's certificate, as PEM")
    add("--client-cert", metavar="FILE", help="a certificate, for a server that asks for one")
    add("--client-key", metavar="FILE", help="its key, if that is in a file of its own")


class Credentials(NamedTuple):
    """The files are read at each use, so they can be replaced under a running agent."""

    token_file: str | None = None
    ca_file: str | None = None
    client_cert: str | None = None
    client_key: str | None = None

    @classmethod
    def of(cls, args: argparse.Namespace) -> "Credentials":
        if args.client_key and not args.client_cert:
            raise BadInput("--client-key needs --client-cert")
        return cls(args.token_file, args.ca_file, args.client_cert, args.client_key)

    def token(self) -> str | None:
        origin, text = TOKEN_VARIABLE, os.environ.get(TOKEN_VARIABLE, "")
        if self.token_file:
            if re.search(TOKEN_PATTERN, origin := self.token_file):
                raise BadInput("--token-file takes the name of a file, not the token itself")
            try:
                with open(origin, encoding="utf-8-sig", errors="replace") as file:
                    text = file.read(4096)
            except OSError as error:
                raise BadInput(f"cannot read the token file {origin}: {error.strerror}") from None
        elif not text:
            return None
        if not re.fullmatch(TOKEN_PATTERN, text.strip()):
            raise BadInput(f"{origin} does not hold a token as `fastcol token create` prints it")
        return text.strip()

    def tls(self) -> "ssl.SSLContext":
        import ssl  # an agent without TLS saves OpenSSL's memory

        path = self.ca_file
        try:
            context = ssl.create_default_context(cafile=path)
            if path := self.client_cert:
                context.load_cert_chain(path, self.client_key, refuse_passphrase)
        except OSError as error:
            raise BadInput(f"cannot use {path} for TLS: {error.strerror or error}") from None
        return context


def refuse_passphrase() -> str:
    """OpenSSL would ask the terminal, and a service has none."""
    raise OSError("the key is encrypted, and must be given without a passphrase")

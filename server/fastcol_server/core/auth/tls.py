"""The server's certificate, which is read again whenever its files have changed."""

import logging
import os
import ssl
from typing import NamedTuple

from fastcol.errors import BadInput
from fastcol.wire.credentials import refuse_passphrase

log = logging.getLogger(__name__)


class TlsFiles(NamedTuple):
    cert: str
    key: str | None
    client_ca: str | None

    def stamp(self) -> object:
        try:
            found = [os.stat(path) for path in self if path]
        except OSError:
            return None
        return [(one.st_ino, one.st_ctime_ns, one.st_size) for one in found]

    def load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # A resumed session would not be checked against a changed list of authorities.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        names = " and ".join(filter(None, (self.cert, self.key)))
        try:
            context.load_cert_chain(self.cert, self.key, refuse_passphrase)
            if self.client_ca:
                names, context.verify_mode = self.client_ca, ssl.CERT_REQUIRED
                context.load_verify_locations(self.client_ca)
        except OSError as error:
            cause = error.strerror or str(error)
            if "PEM lib" in cause:
                cause = "a certificate and its key, both as PEM, are needed"
            raise BadInput(f"cannot use {names} for TLS: {cause}") from None
        return context


def reloading_context(files: TlsFiles) -> ssl.SSLContext:
    stamp = files.stamp()
    first = current = files.load()

    def at_handshake(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        nonlocal stamp, current
        if (new := files.stamp()) != stamp:
            stamp = new
            try:
                current = files.load()
                log.info("the certificate %s has been read again", files.cert)
            except BadInput as error:
                log.error("%s; the certificate from before stays in use", error)
        connection.context = current

    first.sni_callback = at_handshake  # OpenSSL calls it for a client that sends no name too
    return first

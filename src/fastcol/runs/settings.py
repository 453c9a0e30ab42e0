"""Where runs go. A training script and `fastcol sync` read the same options."""

import argparse
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastcol.cli.options import parse_options
from fastcol.client.http import DEFAULT_HTTP, Remote
from fastcol.runs import forking, messages, spool
from fastcol.wire import credentials
from fastcol.wire.credentials import Credentials


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help=f"a running server (default: http://{DEFAULT_HTTP})")
    text = f"where runs wait to be sent (default: {spool.default_folder()})"
    parser.add_argument("--run-dir", metavar="DIR", help=text)
    credentials.add_options(parser)


class _Remote(Remote):
    ADVICE = "FASTCOL_URL names the dashboard's address"

    def request(
        self, path: str, data: bytes | None = None, media: str = "", method: str | None = None
    ) -> Any:
        with forking.held_off():
            return super().request(path, data, media, method)


class Settings(NamedTuple):
    url: str | None
    credentials: Credentials
    folder: Path

    @classmethod
    def of(cls, args: argparse.Namespace) -> "Settings":
        folder = Path(args.run_dir or spool.default_folder()).expanduser().absolute()
        return cls(args.url, Credentials.of(args), folder)

    @classmethod
    def from_environment(cls) -> "Settings":
        parser = argparse.ArgumentParser("fastcol.start_run")
        add_options(parser)
        return cls.of(parse_options(parser, "sync", [], os.environ))

    def remote(self, timeout_s: float) -> Remote:
        with forking.held_off():
            return _Remote(self.url, self.credentials, timeout_s)


def post(remote: Remote, encoded: Sequence[bytes]) -> bool:
    """Stores messages durably, or raises. False if their run has been deleted."""
    answer = remote.request(f"runs?clock={time.time():.3f}", b"".join(encoded), messages.MEDIA_TYPE)
    return not answer["deleted"]

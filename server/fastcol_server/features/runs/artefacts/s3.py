"""Chunks in a bucket of S3, or of a service that speaks its protocol."""

import base64
import hashlib
import logging
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from fastcol import extras, limits
from fastcol.errors import BadInput, FastcolError, Unavailable

log = logging.getLogger(__name__)

SCHEME = "s3://"
DEFAULT_REGION = "us-east-1"
KEY_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_PURPOSE = "keeping artefacts in S3"


def split_location(location: str) -> tuple[str, str]:
    """The bucket and the prefix."""
    match = re.fullmatch(r"s3://([A-Za-z0-9][\w.-]{2,254})(?:/(.*))?", location, re.ASCII)
    if not match:
        raise BadInput(f"'{location}' is not s3://BUCKET or s3://BUCKET/PREFIX")
    return match[1], (match[2] or "").strip("/")


def require_keys() -> list[str]:
    """boto3 is never left to search for keys: that ends at a cloud's metadata service."""
    if not all(map(os.environ.get, KEY_VARIABLES)):
        raise FastcolError(f"{_PURPOSE} needs the variables {' and '.join(KEY_VARIABLES)}")
    return [os.environ[name] for name in KEY_VARIABLES]


class S3Backend:
    def __init__(self, location: str, endpoint: str, region: str | None = None) -> None:
        self._bucket, prefix = split_location(location)
        self._prefix = prefix and f"{prefix}/"
        self._where = f"{location} at {endpoint}"
        key, secret = require_keys()
        session = extras.require("boto3", "s3", _PURPOSE).Session(
            key, secret, os.environ.get("AWS_SESSION_TOKEN"), region or DEFAULT_REGION
        )
        from botocore.config import Config  # type: ignore[import-untyped]
        from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
        from urllib3.exceptions import HTTPError

        # botocore passes on some of urllib3's errors in the middle of a body, such as TLS's.
        self._failures = BotoCoreError, ClientError, HTTPError, OSError
        self._has_warned = False
        # Sites set a proxy for the outside world, which cannot reach this machine's loopback.
        local = urlsplit(endpoint).hostname in ("127.0.0.1", "localhost", "::1")
        config = Config(
            s3={"addressing_style": "path"},
            proxies={} if local else None,
            defaults_mode="legacy",
            connect_timeout=10,
            read_timeout=60,
            retries={"mode": "standard", "total_max_attempts": 2},  # the uploader retries too
            # Every service checks Content-MD5, and many refuse the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            self._client = session.client("s3", endpoint_url=endpoint, config=config)
        except (ValueError, BotoCoreError) as error:
            raise BadInput(f"cannot use {self._where}: {error}") from None

    def put(self, name: str, data: bytes) -> None:
        md5 = base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        with self._errors("write to"):
            self._client.put_object(**self._object(name), Body=data, ContentMD5=md5)

    def get(self, name: str) -> bytes | None:
        with self._errors("read from"):
            try:
                answer = self._client.get_object(**self._object(name))
            except self._client.exceptions.NoSuchKey:
                return None
            with closing(answer["Body"]) as body:
                fits = answer["ContentLength"] <= limits.CHUNK_BYTES
                return bytes(body.read(None if fits else limits.CHUNK_BYTES + 1))

    def delete(self, name: str) -> None:
        with self._errors("delete from"):
            answer = self._client.delete_object(**self._object(name))
        # Versions are the site's own protection against deletion, so they are not ours to remove.
        if answer.get("DeleteMarker") and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s keeps versions, so deleted chunks take room outside the quota until a rule of "
                "the bucket expires noncurrent versions",
                self._where,
            )

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except self._failures as error:
            raise Unavailable(f"cannot {action} {self._where}: {error}") from None

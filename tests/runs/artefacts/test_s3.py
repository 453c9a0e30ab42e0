"""What is particular to S3: TLS that breaks, and buckets that keep versions."""

import os
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from fastcol.errors import Unavailable
from fastcol_server.features.runs.artefacts.s3 import S3Backend


def test_tls_that_breaks_in_the_middle_of_a_chunk_is_an_outage(tmp_path, monkeypatch):
    class Mock(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "100000")
            self.end_headers()
            self.wfile.write(bytes(50_000))
            os.write(self.connection.fileno(), b"\x17\x03\x03\x00\x40" + bytes(64))  # a bad record

        def log_message(self, *_):
            pass

    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(tmp_path / "ca.pem"))
    with HTTPServer(("127.0.0.1", 0), Mock) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(Unavailable, match=r"cannot read from s3://bucket.*SSL"):
            S3Backend("s3://bucket", f"https://127.0.0.1:{server.server_port}").get("aa/name")


@pytest.mark.slow
@pytest.mark.parametrize("is_versioned", [False, True])
def test_a_bucket_that_keeps_deleted_chunks_is_told_of_once(bucket, caplog, is_versioned):
    if is_versioned:
        settings = {"Status": "Enabled"}
        bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration=settings)
    backend = S3Backend(bucket.location, bucket.endpoint)
    for name in "aa/one", "aa/two":
        backend.put(name, b"weights")
        backend.delete(name)
        assert backend.get(name) is None
    kept = bucket.s3.list_object_versions(Bucket=bucket.name).get("Versions", [])
    assert (len(kept), caplog.text.count("noncurrent versions")) == (
        (2, 1) if is_versioned else (0, 0)
    )

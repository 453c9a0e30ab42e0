"""A fastcol sender written from docs/protocol.md, with nothing but msgpack and lz4.

    python examples/sender.py 127.0.0.1:7470

It sends the last minute of one made-up GPU, on the host `example`. For a server with a token or
TLS, set FASTCOL_TOKEN, FASTCOL_CA_FILE and, if it asks, FASTCOL_CLIENT_CERT (with its key inside).
"""

import os
import socket
import ssl
import struct
import sys
import time

import lz4.block
import msgpack

HEADER = struct.Struct(">2sBBIII")
HELLO, WELCOME, BATCH, STORED, RETRY = 1, 2, 3, 4, 5
SAMPLES, LABELS = 1, 3
ATTEMPTS = 5


def frame(frame_type: int, sequence: int, message: object) -> bytes:
    plain = msgpack.packb(message)
    body = lz4.block.compress(plain, store_size=False)
    return HEADER.pack(b"FC", 1, frame_type, sequence, len(body), len(plain)) + body


def pack(columns: list[list[int | None]]) -> bytes:
    """The packed form. It is optional: the columns may be sent as they are."""
    packed = bytearray()
    for column in columns:
        previous = 0
        for value in column:
            token = 0
            if value is not None:
                step, previous = value - previous, value
                token = (2 * step if step >= 0 else -2 * step - 1) + 1
            while token >= 128:
                packed.append(token & 127 | 128)
                token >>= 7
            packed.append(token)
    return bytes(packed)


def exchange(connection: socket.socket, request: bytes) -> tuple[int, dict]:
    def receive(size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := connection.recv(size - len(data))):
                raise ConnectionError("the server has closed the connection")
            data += more
        return data

    connection.sendall(request)
    _, _, frame_type, _, size, _ = HEADER.unpack(receive(HEADER.size))
    return frame_type, msgpack.unpackb(receive(size)) if size else {}


def connect(server: tuple[str, int]) -> socket.socket:
    connection = socket.create_connection(server, timeout=30)
    if not (authority := os.environ.get("FASTCOL_CA_FILE")):
        return connection
    context = ssl.create_default_context(cafile=authority)
    if certificate := os.environ.get("FASTCOL_CLIENT_CERT"):
        context.load_cert_chain(certificate)
    return context.wrap_socket(connection, server_hostname=server[0])


def deliver(server: tuple[str, int], host: str, records: list) -> dict:
    """Sending twice is harmless, so after any doubt the batch simply goes again."""
    hello = {"host": host, "token": os.environ.get("FASTCOL_TOKEN")}
    for attempt in range(ATTEMPTS):
        try:
            with connect(server) as connection:
                answer, details = exchange(connection, frame(HELLO, 0, hello))
                if answer == WELCOME:
                    batch = frame(BATCH, 1, [host, "push", records])
                    answer, details = exchange(connection, batch)
        except OSError as error:
            answer, details = RETRY, {"reason": str(error), "after_ms": 500 << attempt}
        if answer == STORED:
            return details
        if answer != RETRY:
            raise SystemExit(f"refused for good: {details['reason']}")
        time.sleep(details["after_ms"] / 1000)
    raise SystemExit(f"gave up: {details['reason']}")


def main() -> None:
    name, _, port = sys.argv[1].replace("[", "").replace("]", "").rpartition(":")
    start, gpu = int(time.time()) - 60, "GPU-00000000-0000-0000-0000-000000000000"
    util: list[int | None] = [100 * second for second in range(60)]  # 0 % to 59 %
    power: list[int | None] = [None] + [250_50] * 59  # missing once, then 250.5 W
    records = [
        [LABELS, "gpu", gpu, start, {"gpu": "0", "model": "Made-up example"}],
        [SAMPLES, "gpu", gpu, start, 1, 60, ["gpu_util", "power"], pack([util, power])],
        [SAMPLES, "gpu", gpu, start, 30, 2, ["example.queue_depth"], [[0.5, 1.25]]],
    ]
    print("stored", deliver((name, int(port)), "example", records))


if __name__ == "__main__":
    main()

"""The child process that speaks gRPC to the kubelet. Each byte on its input asks for the pods."""

import re
import sys
from collections.abc import Iterator

import grpc
import msgpack

METHOD = "/v1.PodResourcesLister/List"
TIMEOUT_S = 3
RESPONSE_BYTES = 16 << 20
PLUGIN_IDS = (b"GPU-", b"MIG-", b"nvidia")
DRA_DRIVER = b"gpu.nvidia.com"
DRA_NAME = re.compile(rb"gpu-\d+(?:-mig-.+)?")
_FIXED_BYTES = {1: 8, 5: 4}


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise ValueError("a number is cut short")


def _fields(message: bytes, number: int) -> Iterator[bytes]:
    """The strings or messages in one field. That is all the protobuf that this needs."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 in _FIXED_BYTES:
            at += _FIXED_BYTES[key & 7]
            continue
        size, at = _varint(message, at)
        if key & 7 == 0:
            continue
        if key & 7 != 2 or at + size > len(message):
            raise ValueError("a field is cut short")
        if key >> 3 == number:
            yield message[at : at + size]
        at += size


def _devices(container: bytes) -> Iterator[bytes]:
    for devices in _fields(container, 2):  # from device plugins
        yield from (one for one in _fields(devices, 2) if one.startswith(PLUGIN_IDS))
    for claim in _fields(container, 5):  # from dynamic resource allocation
        for resource in _fields(claim, 4):
            if DRA_DRIVER in _fields(resource, 2):
                yield from (name for name in _fields(resource, 4) if DRA_NAME.fullmatch(name))


def parse(response: bytes) -> list[tuple[bytes, list[str]]]:
    """Each pod that has NVIDIA devices: NAMESPACE/NAME, and the devices' ids or DRA's names."""
    pods = []
    for pod in _fields(response, 1):
        if ids := [one.decode() for container in _fields(pod, 3) for one in _devices(container)]:
            pods.append((b"/".join([*_fields(pod, 2), *_fields(pod, 1)]), ids))
    return pods


def ask(socket: str) -> object:
    options = [("grpc.max_receive_message_length", RESPONSE_BYTES)]
    options += [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    try:
        # A channel for each request, since a kubelet that restarts makes a new socket.
        with grpc.insecure_channel(f"unix:{socket}", options) as channel:
            return parse(channel.unary_unary(METHOD)(b"", timeout=TIMEOUT_S))
    except grpc.RpcError as error:
        return f"the kubelet does not answer at {socket} ({error.code().name})"
    except ValueError as error:
        return f"the kubelet's answer is unreadable: {error}"


if __name__ == "__main__":
    while sys.stdin.buffer.read(1):
        sys.stdout.buffer.write(msgpack.packb(ask(sys.argv[1])))
        sys.stdout.buffer.flush()

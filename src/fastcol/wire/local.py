"""Reaches the socket in a server's data folder."""

import os
import socket

CONNECT_WITHIN_S = 5


def connect_local(path: str) -> socket.socket:
    """A socket's path may have only 107 bytes, and a folder's is often longer."""
    descriptor = os.open(path, os.O_PATH)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(CONNECT_WITHIN_S)
        connection.connect(f"/proc/self/fd/{descriptor}")
    except OSError:
        connection.close()
        raise
    finally:
        os.close(descriptor)
    connection.setblocking(False)
    return connection

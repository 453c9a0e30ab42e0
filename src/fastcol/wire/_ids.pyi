GPU_ID: int

def shortened(entity: object) -> object:
    """Anything but a UUID as NVML writes it comes back as it is."""

def expanded(code: int, data: bytes) -> object:
    """For msgpack's `ext_hook`."""

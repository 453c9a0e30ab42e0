"""Times are kept as seconds since the boot, so that setting the clock makes nothing older."""

import time


def boot_time() -> float:
    """When the host started, by the clock as it is set now."""
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)

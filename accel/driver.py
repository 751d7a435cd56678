"""What the exported C driver and the code that is compiled to call it must agree on."""

from enum import IntEnum

MAX_CACHE_LINE_BYTES = 128
"""The cache hooks are right for a host whose lines are no longer."""


class DriverResult(IntEnum):
    """The C type `tw_result`. Its positive values are the hardware's faults."""

    OK = 0
    BUSY = -1
    IDLE = -2
    MISALIGNED = -3
    WRONG_HARDWARE = -4
    TIMEOUT = -5

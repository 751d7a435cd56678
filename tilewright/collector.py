"""The pace of Python's garbage collector."""

import contextlib
import gc
from collections.abc import Iterator

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Importing, compiling and simulating make many objects and little garbage. At its usual pace
    the collector would take a tenth of their time."""
    usual, *_ = gc.get_threshold()
    if not 0 < usual < _OBJECTS_BETWEEN_COLLECTIONS:  # It is off, or slow enough already.
        yield
        return
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        if not gc.get_freeze_count():  # Ages the new objects, which saves a pass over them all.
            gc.freeze()
            gc.unfreeze()
        gc.set_threshold(usual)

"""Looking into the functions that import operators."""

import dis
import inspect
from functools import partial


def unread_parameters(handler):
    """The parameters that a function takes and never looks at."""
    while isinstance(handler, partial):
        handler = handler.func
    loaded = set(handler.__code__.co_cellvars)
    for instruction in dis.get_instructions(handler):
        if "LOAD_FAST" in instruction.opname:
            names = instruction.argval
            loaded.update(names if isinstance(names, tuple) else [names])
    return set(inspect.signature(handler).parameters) - loaded

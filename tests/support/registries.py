"""Letting a test register things without the tests after it seeing them."""

import contextlib

from tilewright.accel.plug_ins import REGISTERED
from tilewright.compiler.graph.external import BACKENDS, FUNCTIONS, KERNELS
from tilewright.compiler.pipeline import PIPELINES
from tilewright.compiler.tensorize.registry import INTRINSICS


@contextlib.contextmanager
def scratch_registries():
    before = {r: dict(r.entries) for r in (BACKENDS, FUNCTIONS, INTRINSICS, KERNELS, PIPELINES)}
    units = dict(REGISTERED)
    try:
        yield
    finally:
        REGISTERED.clear()
        REGISTERED.update(units)
        for registry, entries in before.items():
            registry.entries = entries

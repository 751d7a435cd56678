"""Whether a tuned schedule still gives the right results: inputs to try, and a comparison."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.loops.expr import Buffer, Gather, reads
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import blocks

Array = NDArray[Any]

_FLOAT_TOLERANCE = 1e-4
"""Of an output's largest magnitude, since sums may be taken in another order."""


def random_inputs(kernel: Kernel) -> list[Array]:
    rng = np.random.default_rng(0)
    gathers = any(isinstance(r, Gather) for b in blocks(kernel.body) for r in reads(b.value))

    def values(buffer: Buffer) -> Array:
        if buffer.data is not None:
            return buffer.data.reshape(buffer.shape)
        if "float" in buffer.dtype:
            return rng.standard_normal(buffer.shape)
        # Wide integers may be indices, and must then stay inside any table.
        if buffer.dtype == "bool" or (gathers and buffer.item_bytes >= 4):
            return rng.integers(0, 2, buffer.shape)
        limits = np.iinfo(buffer.dtype)
        return rng.integers(max(limits.min, -128), min(limits.max, 255) + 1, buffer.shape)

    return [np.asarray(values(buffer), buffer.dtype) for buffer in kernel.inputs]


def are_equal(expected: Sequence[Array], actual: Sequence[Array]) -> bool:
    def equal(wanted: Array, got: Array) -> bool:
        if wanted.dtype.kind != "f":
            return np.array_equal(wanted, got)
        scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
        return np.allclose(got, wanted, rtol=0, atol=_FLOAT_TOLERANCE * scale, equal_nan=True)

    return all(equal(*pair) for pair in zip(expected, actual, strict=True))

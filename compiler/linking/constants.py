"""Taking the packing of operands out of a layer, so that weights are packed only when needed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.accel import sparse_weights
from tilewright.accel.config import Config
from tilewright.compiler.accelerator.codegen.packing import separate_packing
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.linking.layers import BoundLayer, Packed
from tilewright.compiler.loops.evaluate import Arrays, run_statements
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.program import (
    Layer,
)


def with_packing_apart(bound: BoundLayer, config: Config) -> list[BoundLayer]:
    """Packed constants become values. Any other packing becomes a host layer ahead of this one."""
    layer = bound.layer
    if layer.device == "host":
        return [bound]
    values = dict(zip((*layer.kernel.inputs, *layer.kernel.outputs), bound.arguments, strict=True))
    starts = dict(zip(values, bound.offsets, strict=False))
    constants, on_host, main = separate_packing(layer.kernel)
    values |= _packed_later(constants)
    for buffer, zero in main.sparse.items():
        values[buffer] = _as_sparse_tiles(values[buffer], zero, config)

    def arguments_of(kernel: Kernel) -> tuple[Value, ...]:
        buffers = (*kernel.inputs, *kernel.outputs)
        return tuple(values.setdefault(b, Value(b.name, b.shape, b.dtype, b.data)) for b in buffers)

    def offsets_of(kernel: Kernel) -> tuple[int, ...]:
        return tuple(starts.get(buffer, 0) for buffer in (*kernel.inputs, *kernel.outputs))

    on_chip = replace(layer, kernel=main)
    parts = [bound._replace(layer=on_chip, arguments=arguments_of(main), offsets=offsets_of(main))]
    if on_host.body:
        reason = "the array takes its second operand as weight tiles; set units.move=true"
        packing = Layer(f"{layer.name} (packing)", ("pack",), "host", 0, on_host, reason)
        parts.insert(0, BoundLayer(packing, arguments_of(on_host), offsets=offsets_of(on_host)))
    return parts


def _as_sparse_tiles(dense: Value, zero: int, config: Config) -> Packed:
    def compute() -> NDArray[Any]:
        tiles = dense.compute() if isinstance(dense, Packed) else np.asarray(dense.data)
        return sparse_weights.encode(tiles, zero, config)

    size_bytes = sparse_weights.bytes_in_dram(dense.size_bytes, config)
    return Packed(dense.name, (size_bytes,), "uint8", compute=compute, sources=())


def _packed_later(kernel: Kernel) -> dict[Buffer, Value]:
    """The outputs of a kernel that packs constants. It runs whenever one is wanted that it has not
    made yet, and keeps none that it has handed over, since weights are most of a program's size."""
    # A user's array may be filled with something else by then.
    inputs = {
        buffer: buffer.data.copy() if buffer.data.flags.writeable else buffer.data
        for buffer in kernel.inputs
        if buffer.data is not None
    }
    made: Arrays = {}

    def packed(buffer: Buffer) -> NDArray[Any]:
        if (array := made.pop(buffer, None)) is not None:
            return array
        arrays = {each: np.asarray(data, order="C") for each, data in inputs.items()}
        run_statements(kernel.body, arrays)
        made.update({each: arrays[each] for each in kernel.outputs if each is not buffer})
        return arrays[buffer]

    sources = tuple(buffer.data for buffer in kernel.inputs if buffer.data is not None)
    return {
        b: Packed(b.name, b.shape, b.dtype, compute=partial(packed, b), sources=sources)
        for b in kernel.outputs
    }

"""Packing an operand that is not constant, such as the keys of attention, on the accelerator."""

import math
from dataclasses import replace

from tilewright.compiler.accelerator.codegen.packing import separate_packing
from tilewright.compiler.accelerator.plan.groups import BoundKernel
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.parts import nests_of
from tilewright.compiler.loops.stmt import Allocate
from tilewright.compiler.partition.boxes import Box
from tilewright.compiler.partition.cutting import cut


def packing_as_copies(bound: BoundKernel) -> tuple[list[Box], BoundKernel]:
    """The copies that do what a scheduled kernel would have the host do first, and the kernel with
    their results as further inputs."""
    kernel, arguments, offsets = bound
    packing = separate_packing(kernel).on_host
    packed = {buffer: Value(buffer.name, buffer.shape, buffer.dtype) for buffer in packing.outputs}
    places = {buffer: (value, 0) for buffer, value in packed.items()}
    for buffer, value, offset in zip(kernel.inputs, arguments, offsets, strict=False):
        places[buffer] = value, offset // buffer.item_bytes
    nests = nests_of(packing)
    boxes = [cut(nest, places, most=math.inf) for nest in nests]
    assert all(boxes), "packing has indices that the loops alone decide"
    body = tuple(
        stmt
        for stmt in kernel.body
        if stmt not in nests and not (isinstance(stmt, Allocate) and stmt.buffer in packed)
    )
    rest = replace(kernel, inputs=(*packed, *kernel.inputs), body=body)
    copies = [box for own in boxes for box in own]
    return copies, BoundKernel(rest, (*packed.values(), *arguments), (0,) * len(packed) + offsets)

"""A product for each of several groups of channels, in one call.

It takes the same instructions as a call for each group would. But a tile may then hold several
groups, which moves in longer bursts, and a band may hold them all.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from tilewright.accel.config import Config
from tilewright.accel.isa import Instruction
from tilewright.accel.timing import Count, ceil_div
from tilewright.compiler.accelerator.codegen.calls import (
    Extents,
    GroupInstructions,
    Instructions,
    Placed,
    PlacedCall,
)
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr, Load, Tensor, rewrite
from tilewright.compiler.loops.index import Var, as_index
from tilewright.compiler.loops.intrinsic import BoundOperand, Flexible, Intrinsic
from tilewright.tensorize_intrins.accelerator.common import Limits
from tilewright.tensorize_intrins.accelerator.gemm import gemm, kinds_of_weights


def intrinsics(config: Config) -> list[Intrinsic]:
    return [_in_groups(gemm(config, sparse=sparse), config) for sparse in kinds_of_weights(config)]


def _in_groups(single: Intrinsic, config: Config) -> Intrinsic:
    *inputs, _ = single.tensors
    operands = {
        tensor.name: replace(single.operand(tensor), strides=(None, *single.strides(tensor)))
        for tensor in inputs
    }
    return Intrinsic(
        f"{single.name}_in_groups",
        _description(single, Var("g", Limits.of(config).channels)),
        _implementation(single),
        {**single.operands, **operands},
        {**single.flexible, "g": Flexible(tails=False)},
    )


def _description(single: Intrinsic, g: Var) -> Tensor:
    """Each input gains a first dimension, and the result one before its channels."""
    *inputs, _ = single.tensors
    grouped = {t: te.placeholder((g.extent, *t.shape), t.dtype, t.name) for t in inputs}

    def in_group(node: Expr) -> Expr:
        if isinstance(node, Load):
            return Load(grouped[node.buffer], (as_index(g), *node.indices))
        return node

    *positions, c = single.description.axes
    axes, body = (*positions, g, c), rewrite(single.body, in_group)
    return replace(single.description, shape=tuple(a.extent for a in axes), axes=axes, body=body)


def _implementation(single: Intrinsic) -> Instructions:
    how, lanes = single.implementation, single.flexible["c"].block
    assert isinstance(how, Instructions)

    def of_group(name: str, placed: Placed, group: int) -> Placed:
        if name == single.description.name:
            return placed.moved("g", group, 1)
        step, *strides = placed.strides
        return placed._replace(address=placed.address + group * step, strides=tuple(strides))

    def emit(call: PlacedCall) -> Iterator[Instruction]:
        extents = call.extents
        is_whole_sum = call.first and call.last
        rows = 0 if is_whole_sum else extents["y"] * extents["x"] * ceil_div(extents["c"], lanes)
        for group in range(extents["g"]):
            operands = {name: of_group(name, at, group) for name, at in call.operands.items()}
            accumulator = call.accumulator + group * rows
            yield from how.emit(replace(call, operands=operands, accumulator=accumulator))

    def cycles(tile: Extents, operands: Mapping[str, BoundOperand]) -> Count:
        assert how.cycles is not None
        return tile["g"] * how.cycles(tile, operands) + (tile["g"] - 1) * how.latency_cycles

    return GroupInstructions(emit, cycles)

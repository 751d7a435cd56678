"""Elementwise work on the vector lanes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.isa import (
    ADD_HEADROOM_BITS,
    Elementwise,
    ElementwiseOp,
    Instruction,
    Lookup,
    Rounding,
)
from tilewright.compiler.accelerator.codegen.calls import Instructions, PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Flexible, Intrinsic, Operand, one_of
from tilewright.compiler.ops.arithmetic import centered, rescale
from tilewright.tensorize_intrins.accelerator.common import (
    ON_CHIP,
    Limits,
    int8_scalar,
    requantized,
    result_fields,
    scalar_fields,
    scale_scalars,
)


def elementwise_intrinsics(config: Config) -> list[Intrinsic]:
    inputs = [_image(name, config) for name in ("input", "other")]

    def sides(y: Var, x: Var, c: Var) -> list[Expr]:
        return [centered(t[y, x, c], int8_scalar(f"{t.name}_zero", "int32")) for t in inputs]

    def add(y: Var, x: Var, c: Var) -> Expr:
        terms = [
            rescale(value << ADD_HEADROOM_BITS, *scale_scalars(f"{t.name}_", 31), Rounding.DOUBLE)
            for t, value in zip(inputs, sides(y, x, c), strict=True)
        ]
        return requantized(one_of("op", ("add", "subtract"), *terms), *scale_scalars())

    def multiply(y: Var, x: Var, c: Var) -> Expr:
        left, right = sides(y, x, c)
        return requantized(left * right, *scale_scalars())

    def prelu(y: Var, x: Var, c: Var) -> Expr:
        value, slope = sides(y, x, c)
        sloped = requantized(value * slope, *scale_scalars("other_"))
        return te.where(value < 0, sloped, requantized(value, *scale_scalars()))

    def steps(extents: Mapping[str, timing.Count], _: object) -> timing.Count:
        return timing.vector_steps(config, extents["y"] * extents["x"], extents["c"], 2)

    operands = dict.fromkeys(("input", "other"), replace(ON_CHIP, may_repeat=True))
    return [
        _declare(name, element, operands, Instructions(partial(_emit_binary, op), steps), config)
        for name, element, op in (
            ("vector_add", add, ElementwiseOp.ADD),
            ("vector_multiply", multiply, ElementwiseOp.MULTIPLY),
            ("vector_prelu", prelu, ElementwiseOp.PRELU),
        )
    ]


def lookup_intrinsics(config: Config) -> list[Intrinsic]:
    source = _image("input", config)
    table = te.placeholder((timing.TABLE_ENTRIES,), "int8", "table")

    def lookup(y: Var, x: Var, c: Var) -> Expr:
        return table[source[y, x, c].astype("int32") + 128]

    how = Instructions(
        _emit_lookup,
        lambda t, _: timing.TABLE_ENTRIES + timing.vector_steps(config, t["y"] * t["x"], t["c"], 1),
    )
    operands = dict.fromkeys(("input", "table"), ON_CHIP)
    return [_declare("vector_lookup", lookup, operands, how, config)]


def _shape(config: Config) -> tuple[int, int, int]:
    side, _, channels = Limits.of(config)
    return side, side, channels


def _image(name: str, config: Config) -> te.Tensor:
    return te.placeholder(_shape(config), "int8", name)


def _declare(
    name: str,
    element: Callable[[Var, Var, Var], Expr],
    inputs: dict[str, Operand],
    how: Instructions,
    config: Config,
) -> Intrinsic:
    return Intrinsic(
        name,
        te.compute(_shape(config), element),
        how,
        inputs | {"output": ON_CHIP},
        {"y": Flexible(), "x": Flexible(), "c": Flexible(config.lanes)},
    )


def _emit_binary(op: ElementwiseOp, call: PlacedCall) -> Iterator[Instruction]:
    """A description that stands for several operations says which in the scalar `op`."""
    other, fields = call.operands["other"], scalar_fields(call)
    fields["op"] = ElementwiseOp(fields.get("op", op))
    for side in ("input", "other"):
        repeats = call.extents["c"] > 1 and call.operands[side].step("c") == 0
        fields[f"{side}_repeats"] = int(repeats)
    yield Elementwise(
        input=call.operands["input"].address,
        other=other.address,
        other_y_stride=other.step("y"),
        other_x_stride=other.step("x"),
        **result_fields(call),
        **fields,
    )


def _emit_lookup(call: PlacedCall) -> Iterator[Instruction]:
    source, table = call.operands["input"], call.operands["table"]
    yield Lookup(input=source.address, table=table.address, **result_fields(call))

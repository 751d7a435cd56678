"""Elementwise work on the vector lanes."""

from collections.abc import Callable, Iterator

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
from tilewright.compiler.ops.arithmetic import centered, rescale
from tilewright.compiler.tensorize.intrinsic import Flexible, Intrinsic, one_of
from tilewright.tensorize_intrins.accelerator.common import (
    ON_CHIP,
    Limits,
    int8_scalar,
    requantized,
    result_fields,
    scalar_fields,
    scale_scalars,
)


def intrinsics(config: Config) -> list[Intrinsic]:
    side, _, channels = Limits.of(config)
    shape = (side, side, channels)
    inputs = [te.placeholder(shape, "int8", name) for name in ("input", "other")]
    table = te.placeholder((timing.TABLE_ENTRIES,), "int8", "table")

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

    def lookup(y: Var, x: Var, c: Var) -> Expr:
        return table[inputs[0][y, x, c].astype("int32") + 128]

    def declare(
        name: str, element: Callable[[Var, Var, Var], Expr], second: str, how: Instructions
    ) -> Intrinsic:
        return Intrinsic(
            name,
            te.compute(shape, element),
            how,
            dict.fromkeys(("input", second, "output"), ON_CHIP),
            {"y": Flexible(), "x": Flexible(), "c": Flexible(config.lanes)},
        )

    binary = Instructions(
        _emit_binary, lambda t, _: timing.vector_steps(config, t["y"] * t["x"], t["c"], 2)
    )
    unary = Instructions(
        _emit_lookup,
        lambda t, _: timing.TABLE_ENTRIES + timing.vector_steps(config, t["y"] * t["x"], t["c"], 1),
    )
    return [
        declare("vector_add", add, "other", binary),
        declare("vector_multiply", multiply, "other", binary),
        declare("vector_lookup", lookup, "table", unary),
    ]


def _emit_binary(call: PlacedCall) -> Iterator[Instruction]:
    other, fields = call.operands["other"], scalar_fields(call)
    fields["op"] = ElementwiseOp(fields.get("op", ElementwiseOp.MULTIPLY))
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

"""Elementwise work on the vector lanes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.isa import Elementwise, ElementwiseOp, Instruction, Lookup
from tilewright.compiler.accelerator.codegen.calls import Extents, Instructions, PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import BoundOperand, Flexible, Intrinsic, Operand
from tilewright.tensorize_intrins.accelerator.arithmetic import OPERATIONS, looked_up
from tilewright.tensorize_intrins.accelerator.common import (
    ON_CHIP,
    Limits,
    result_fields,
    scalar_fields,
)


def elementwise_intrinsics(config: Config) -> list[Intrinsic]:
    return [_binary(op, config) for op in OPERATIONS]


def _binary(op: ElementwiseOp, config: Config) -> Intrinsic:
    first, other = (_image(name, config) for name in ("input", "other"))

    def element(y: Var, x: Var, c: Var) -> Expr:
        return OPERATIONS[op](first[y, x, c], other[y, x, c], "")

    def steps(tile: Extents, operands: Mapping[str, BoundOperand]) -> timing.Count:
        positions = tile["y"] * tile["x"]
        if any(_stays(operands[side].steps) for side in _SIDES_THAT_CAN_BE_HELD[op]):
            return timing.held_product_steps(config, positions, tile["c"])
        return timing.vector_steps(config, positions, tile["c"], 2)

    operands = dict.fromkeys(("input", "other"), replace(ON_CHIP, may_repeat=True))
    how = Instructions(partial(_emit_binary, op), steps)
    return _declare(f"vector_{op.name.lower()}", element, operands, how, config)


_SIDES_THAT_CAN_BE_HELD = {
    ElementwiseOp.ADD: (),
    ElementwiseOp.MULTIPLY: ("other", "input"),
    ElementwiseOp.PRELU: ("other",),
}


def _stays(steps: Mapping[str, int]) -> bool:
    """Whether an operand is the same at every position."""
    return not (steps.get("y") or steps.get("x"))


def lookup_intrinsics(config: Config) -> list[Intrinsic]:
    source = _image("input", config)

    def element(y: Var, x: Var, c: Var) -> Expr:
        return looked_up(source[y, x, c])

    def steps(tile: Extents, _: object) -> timing.Count:
        positions = tile["y"] * tile["x"]
        return timing.TABLE_FILL_STEPS + timing.vector_steps(config, positions, tile["c"], 1)

    how = Instructions(_emit_lookup, steps, latency_cycles=timing.pipeline_latency(looks_up=True))
    operands = dict.fromkeys(("input", "table"), ON_CHIP)
    return [_declare("vector_lookup", element, operands, how, config)]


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
    if op == ElementwiseOp.MULTIPLY and _stays(call.operands["input"].steps):
        call = _with_sides_swapped(call)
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


def _with_sides_swapped(call: PlacedCall) -> PlacedCall:
    operands, scalars = call.operands, call.scalars
    sides = {"input": operands["other"], "other": operands["input"]}
    zeros = {"input_zero": scalars["other_zero"], "other_zero": scalars["input_zero"]}
    return replace(call, operands={**operands, **sides}, scalars={**scalars, **zeros})


def _emit_lookup(call: PlacedCall) -> Iterator[Instruction]:
    source, table = call.operands["input"], call.operands["table"]
    yield Lookup(input=source.address, table=table.address, **result_fields(call))

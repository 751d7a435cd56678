"""Copies within the activation scratchpad, with any strides on either side."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from tilewright.accel import timing
from tilewright.accel.config import Config
from tilewright.accel.isa import MAX_BYTE_STEP, Instruction, Move, Transpose
from tilewright.accel.memories import Memory, capacity_bytes
from tilewright.accel.timing import Count
from tilewright.compiler.accelerator.codegen.calls import Extents, Instructions, PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.intrinsic import BoundOperand, Flexible, Intrinsic, Operand
from tilewright.tensorize_intrins.accelerator.common import Limits

_AXES = ("y", "x", "c")


class _Loop(NamedTuple):
    extent: Count
    input_step: int
    output_step: int


_ONCE = _Loop(1, 1, 1)


class _Way(NamedTuple):
    """An instruction, and the loop that each of its own stands for."""

    kind: type[Move | Transpose]
    y: _Loop
    x: _Loop
    c: _Loop
    outer: _Loop = _ONCE
    """It takes an instruction for each iteration."""

    def cycles(self, config: Config) -> Count:
        y, x, c, outer = (loop.extent for loop in (self.y, self.x, self.c, self.outer))
        if self.kind is Transpose:
            steps = timing.transpose_steps(config, y, x, c)
        else:
            steps = timing.move_steps(config, y * x, c, max(self.c.input_step, self.c.output_step))
        return outer * steps + (outer - 1) * timing.COMPUTE_LATENCY


def intrinsics(config: Config) -> list[Intrinsic]:
    shape = (capacity_bytes(Memory.ACTIVATION, config),) * len(_AXES)
    source = te.placeholder(shape, "int8", "input")
    how = Instructions(partial(_emit, config), partial(_cycles, config), only_saves_launches=True)
    return [
        Intrinsic(
            "move",
            te.compute(shape, lambda y, x, c: source[y, x, c]),
            how,
            dict.fromkeys(("input", "output"), Operand(Memory.ACTIVATION, (None,) * len(_AXES))),
            {"y": Flexible(), "x": Flexible(), "c": Flexible(config.lanes)},
        )
    ]


def _ways(loops: Sequence[_Loop]) -> Iterator[_Way]:
    """The last always works: it leaves the lanes idle, and copies a byte a cycle."""
    for y, x, c in itertools.permutations(loops):
        steps = c.input_step, c.output_step
        if max(steps) <= MAX_BYTE_STEP and 1 in steps:
            yield _Way(Move, y, x, c)
        if x.input_step == c.output_step == 1:
            yield _Way(Transpose, y, x, c)
    for outer, y, x in itertools.permutations(loops):
        yield _Way(Move, y, x, _ONCE, outer)


def _cycles(config: Config, tile: Extents, operands: Mapping[str, BoundOperand]) -> Count:
    source, target = operands["input"].steps, operands["output"].steps
    loops = [_Loop(tile[a], source[a], target[a]) if a in source else _ONCE for a in _AXES]
    return reduce(np.minimum, (way.cycles(config) for way in _ways(loops)))


@lru_cache(maxsize=256)
def _fastest_way(config: Config, loops: tuple[_Loop, ...]) -> _Way:
    return min(_ways(loops), key=lambda way: way.cycles(config))


def _emit(config: Config, call: PlacedCall) -> Iterator[Instruction]:
    way = _fastest_way(config, tuple(_merged_loops(call)))
    loops, (side, _, channels) = (way.outer, way.y, way.x, way.c), Limits.of(config)
    lengths = 1, side, side, channels
    for starts in itertools.product(*map(range, [0] * 4, (v.extent for v in loops), lengths)):
        moved = list(zip(starts, loops, lengths, strict=True))
        _, height, width, count = (min(loop.extent - at, most) for at, loop, most in moved)
        fields: dict[str, Any] = {
            "input": call.operands["input"].address + sum(at * v.input_step for at, v, _ in moved),
            "output": call.operands["output"].address
            + sum(at * v.output_step for at, v, _ in moved),
            "y_stride": way.y.input_step,
            "x_stride": (way.c if way.kind is Transpose else way.x).input_step,
            "output_y_stride": way.y.output_step,
            "output_x_stride": way.x.output_step,
        }
        if way.kind is Move:
            fields |= {"input_step": way.c.input_step, "output_step": way.c.output_step}
        yield way.kind(height=height, width=width, channels=count, **fields)


def _merged_loops(call: PlacedCall) -> list[_Loop]:
    """Loops that continue each other on both sides are one, which leaves fewer lanes idle."""
    source, target, loops = call.operands["input"], call.operands["output"], list[_Loop]()
    for axis in sorted(_AXES, key=target.step):
        loop = _Loop(call.extents[axis], source.step(axis), target.step(axis))
        if loop.extent == 1:
            continue
        last = loops[-1] if loops else None
        if last and loop[1:] == (last.extent * last.input_step, last.extent * last.output_step):
            loops[-1] = last._replace(extent=last.extent * loop.extent)
        else:
            loops.append(loop)
    return loops + [_ONCE] * (len(_AXES) - len(loops))

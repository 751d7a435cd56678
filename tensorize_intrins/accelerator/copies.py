"""The DMA engines, as intrinsics that copy a box from one scope to another."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tilewright.accel.codec import field_limit
from tilewright.accel.config import Config
from tilewright.accel.isa import Instruction, Load, LoadParameters, LoadWeights, Store, Transfer
from tilewright.accel.memories import Memory, capacity_bytes, row_bytes
from tilewright.compiler.accelerator.codegen.calls import Instructions, PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import GLOBAL
from tilewright.compiler.loops.intrinsic import Flexible, Intrinsic, Operand

_BOX_RANK = 6


class _Loop(NamedTuple):
    extent: int
    dram_stride: int
    stride: int


def load_intrinsics(config: Config) -> list[Intrinsic]:
    return [_transfer(config, Load, "int8")]


def store_intrinsics(config: Config) -> list[Intrinsic]:
    return [_transfer(config, Store, "int8"), _transfer(config, Store, "int32")]


def weights_intrinsics(config: Config) -> list[Intrinsic]:
    return [_row_load(config, LoadWeights, "int8"), _row_load(config, LoadParameters, "int32")]


def _copy(
    name: str, shape: tuple[int, ...], dtype: str, how: Instructions, **operands: Operand
) -> Intrinsic:
    source = te.placeholder(shape, dtype, "source")
    target = te.compute(shape, lambda *at: source[at], "target")
    return Intrinsic(name, target, how, operands, {axis.name: Flexible() for axis in target.axes})


def _transfer(config: Config, kind: type[Transfer], dtype: str) -> Intrinsic:
    scopes = (GLOBAL, Memory.ACTIVATION) if kind is Load else (Memory.ACTIVATION, GLOBAL)
    most_rows = field_limit(kind, "rows", config)
    return _copy(
        kind.mnemonic if dtype == "int8" else f"{kind.mnemonic}_{dtype}",
        (capacity_bytes(Memory.ACTIVATION, config),) * _BOX_RANK,
        dtype,
        Instructions(partial(_emit_transfer, kind, np.dtype(dtype).itemsize, most_rows)),
        source=Operand(scopes[0]),
        target=Operand(scopes[1]),
    )


def _emit_transfer(
    kind: type[Transfer], item_bytes: int, most_rows: int, call: PlacedCall
) -> Iterator[Instruction]:
    dram, chip = (
        call.operands[name] for name in ("source", "target")[:: 1 if kind is Load else -1]
    )
    # Merge loops that continue each other on both sides: long runs make full bursts.
    loops = [_Loop(item_bytes, 1, 1)]
    for axis, count in reversed(list(call.extents.items())):
        inner, loop = loops[-1], _Loop(count, dram.step(axis), chip.step(axis))
        if loop[1:] == (inner.extent * inner.dram_stride, inner.extent * inner.stride):
            loops[-1] = inner._replace(extent=inner.extent * count)
        elif count > 1:
            loops.append(loop)
    run, rows, planes, *outer = *loops, *[_Loop(1, 0, 0)] * (3 - len(loops))
    strided = (rows, planes, *outer)
    starts = [range(0, loop.extent, most_rows if i < 2 else 1) for i, loop in enumerate(strided)]
    for first in itertools.product(*starts):
        moves = list(zip(first, strided, strict=True))
        yield kind(
            dram=dram.address + sum(count * loop.dram_stride for count, loop in moves),
            address=chip.address + sum(count * loop.stride for count, loop in moves),
            length=run.extent,
            rows=min(rows.extent - first[0], most_rows),
            planes=min(planes.extent - first[1], most_rows),
            dram_row_stride=rows.dram_stride,
            dram_plane_stride=planes.dram_stride,
            row_stride=rows.stride,
            plane_stride=planes.stride,
        )


def _row_load(config: Config, kind: type[LoadWeights | LoadParameters], dtype: str) -> Intrinsic:
    """Packed operands are padded to whole rows, so rounding the length up stays inside them."""
    size, item_bytes = row_bytes(kind.memory, config), np.dtype(dtype).itemsize

    def emit(call: PlacedCall) -> Iterator[Instruction]:
        (count,) = call.extents.values()
        source, target = call.operands["source"], call.operands["target"]
        rows = -(-count * item_bytes // size)
        yield kind(dram=source.address, row=target.address // size, rows=rows)

    return _copy(
        kind.mnemonic,
        (capacity_bytes(kind.memory, config) // item_bytes,),
        dtype,
        Instructions(emit),
        source=Operand(GLOBAL, alignment_bytes=size),
        target=Operand(kind.memory, alignment_bytes=size),
    )

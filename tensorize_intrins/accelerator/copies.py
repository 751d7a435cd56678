"""The DMA engines, as intrinsics that copy a box from one scope to another."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from tilewright.accel.codec import field_limit
from tilewright.accel.config import Config
from tilewright.accel.isa import (
    Instruction,
    Load,
    LoadParameters,
    LoadSparse,
    LoadWeights,
    Store,
    Transfer,
)
from tilewright.accel.memories import Memory, capacity_bytes, row_bytes
from tilewright.accel.sparse_weights import SPARSE_SCOPE, WEIGHTS_PER_VALUE
from tilewright.compiler.accelerator.codegen.calls import Instructions, Placed, PlacedCall
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import GLOBAL
from tilewright.compiler.loops.intrinsic import Flexible, Intrinsic, Operand

_BOX_RANK = 6
_DTYPES = ("int8", "uint8", "bool", "int16", "int32", "int64")


_Loop = tuple[int, int, int]
"""An extent, a stride in DRAM and a stride on chip."""
_ONCE: _Loop = (1, 0, 0)


def load_intrinsics(config: Config) -> list[Intrinsic]:
    return [_transfer(config, Load, dtype) for dtype in _DTYPES]


def store_intrinsics(config: Config) -> list[Intrinsic]:
    return [_transfer(config, Store, dtype) for dtype in _DTYPES]


def weights_intrinsics(config: Config) -> list[Intrinsic]:
    found = [_row_load(config, LoadWeights, "int8"), _row_load(config, LoadParameters, "int32")]
    return [*found, _row_load(config, LoadSparse, "int8")] if config.gemm.is_sparse else found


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
    source, target = call.operands["source"], call.operands["target"]
    dram, chip = (source, target) if kind is Load else (target, source)
    (length, _, _), *loops = _merged_loops(call, dram, chip, item_bytes)
    loops += [_ONCE] * (2 - len(loops))
    (rows, dram_row_stride, row_stride), (planes, dram_plane_stride, plane_stride), *outer = loops
    # An instruction holds two loops, of limited extents. The rest take more instructions.
    starts = [range(0, rows, most_rows), range(0, planes, most_rows)]
    starts += [range(extent) for extent, _, _ in outer]
    for first in itertools.product(*starts):
        in_dram, on_chip = dram.address, chip.address
        for count, (_, dram_stride, stride) in zip(first, loops, strict=True):
            in_dram += count * dram_stride
            on_chip += count * stride
        yield kind(
            dram=in_dram,
            address=on_chip,
            length=length,
            rows=min(rows - first[0], most_rows),
            planes=min(planes - first[1], most_rows),
            dram_row_stride=dram_row_stride,
            dram_plane_stride=dram_plane_stride,
            row_stride=row_stride,
            plane_stride=plane_stride,
        )


def _merged_loops(call: PlacedCall, dram: Placed, chip: Placed, item_bytes: int) -> list[_Loop]:
    """Innermost first, from the loop over a run's bytes. Loops that continue each other on both
    sides are one, since long runs make full bursts."""
    loops = [(item_bytes, 1, 1)]
    for axis, count in reversed(list(call.extents.items())):
        if count == 1:
            continue
        extent, dram_stride, stride = loops[-1]
        steps = dram.step(axis), chip.step(axis)
        if steps == (extent * dram_stride, extent * stride):
            loops[-1] = extent * count, dram_stride, stride
        elif count > 1:
            loops.append((count, *steps))
    return loops


def _row_load(
    config: Config, kind: type[LoadWeights | LoadParameters | LoadSparse], dtype: str
) -> Intrinsic:
    """Packed operands are padded to whole rows, so rounding the length up stays inside them."""
    size, item_bytes = row_bytes(kind.memory, config), np.dtype(dtype).itemsize
    scope, gain = (SPARSE_SCOPE, WEIGHTS_PER_VALUE) if kind is LoadSparse else (kind.memory, 1)

    def emit(call: PlacedCall) -> Iterator[Instruction]:
        (count,) = call.extents.values()
        source, target = call.operands["source"], call.operands["target"]
        rows = -(-count * item_bytes // (gain * size))
        yield kind(dram=source.address, row=target.address // size, rows=rows)

    return _copy(
        kind.mnemonic,
        (gain * capacity_bytes(kind.memory, config) // item_bytes,),
        dtype,
        Instructions(emit),
        source=Operand(GLOBAL, alignment_bytes=gain * size),
        target=Operand(scope, alignment_bytes=gain * size),
    )

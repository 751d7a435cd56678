"""The unit for general integer arithmetic, of which softmax, norms and the like are made."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.fixed_point import MAX_SHIFT, rescale
from tilewright.accel.isa import (
    Alu,
    AluOp,
    AluRounding,
    Fold,
    IllegalInstruction,
    Rounding,
    Storage,
)
from tilewright.accel.memories import Memory, row_bytes
from tilewright.accel.state import Access, Loop, State, enclose
from tilewright.accel.timing import ITEM_BYTES, alu_block_steps, alu_term_steps, alu_turns, ceil_div
from tilewright.accel.units.base import Work
from tilewright.accel.units.epilogue import looked_up, table_accesses
from tilewright.accel.units.pipeline import PipelineUnit

_Values = NDArray[np.int64]

_FOLDS: dict[AluOp, np.ufunc] = {
    AluOp.ADD: np.add,
    AluOp.MINIMUM: np.minimum,
    AluOp.MAXIMUM: np.maximum,
}
_BINARY: dict[AluOp, Callable[[_Values, _Values], Any]] = {
    **_FOLDS,
    AluOp.SUBTRACT: np.subtract,
    AluOp.AND: np.bitwise_and,
    AluOp.OR: np.bitwise_or,
    AluOp.XOR: np.bitwise_xor,
    AluOp.LESS: np.less,
}
_MAY_WRAP = (AluOp.ADD, AluOp.SUBTRACT)
_DTYPES = {Storage.INT8: "i1", Storage.UINT8: "u1", Storage.INT16: "<i2", Storage.INT32: "<i4"}


class _Operand(NamedTuple):
    """A run of `length` elements at each step of some loops."""

    storage: Storage
    address: int
    loops: tuple[Loop, ...]
    length: int
    repeats: int = 0

    def access(self, config: Config, writes: bool = False) -> Access:
        if self.storage != Storage.ROWS:
            run_bytes = ITEM_BYTES[self.storage] * (1 if self.repeats else self.length)
            return enclose(Memory.ACTIVATION, self.address, run_bytes, self.loops, writes)
        size = row_bytes(Memory.ACCUMULATOR, config)
        rows = 1 if self.repeats else ceil_div(self.length, config.lanes)
        loops = tuple((extent, stride * size) for extent, stride in self.loops)
        return enclose(Memory.ACCUMULATOR, self.address * size, rows * size, loops, writes)

    def read(self, state: State) -> _Values:
        """With an axis for each loop, and one for the run. One element may stand for all of it."""
        stored, lanes = self._stored(state), state.config.lanes
        if self.storage == Storage.ROWS:
            stored = stored[..., :lanes].reshape(*stored.shape[:-2], -1)
            if self.repeats and self.length > lanes:
                stored = np.tile(stored, ceil_div(self.length, lanes))
        return stored[..., : self.length].astype(np.int64)

    def write(self, state: State, values: _Values) -> None:
        stored, lanes = self._stored(state), state.config.lanes
        if self.storage != Storage.ROWS:
            stored[...] = values
            return
        padded = np.zeros((*stored.shape[:-2], stored.shape[-2] * lanes), np.int32)
        padded[..., : self.length] = values
        stored[..., :lanes] = padded.reshape(*stored.shape[:-1], lanes)
        if lanes < stored.shape[-1]:
            stored[..., lanes:] = 0

    def _stored(self, state: State) -> NDArray[Any]:
        """The elements of its access. Rows have an axis of their own."""
        config, extents = state.config, [extent for extent, _ in self.loops]
        if self.storage != Storage.ROWS:
            shape = (*extents, 1 if self.repeats else self.length)
            strides = (*[stride for _, stride in self.loops], ITEM_BYTES[self.storage])
            return state.view(
                Memory.ACTIVATION, self.address, shape, strides, _DTYPES[self.storage]
            )
        word, width = ITEM_BYTES[Storage.INT32], config.gemm.block_out
        shape = (*extents, 1 if self.repeats else ceil_div(self.length, config.lanes), width)
        strides = (*[stride * word * width for _, stride in self.loops], word * width, word)
        return state.view(Memory.ACCUMULATOR, self.address * word * width, shape, strides, "<i4")


class AluUnit(PipelineUnit):
    name = "alu"
    instructions = (Alu,)

    def accesses(self, op: Alu, config: Config) -> list[Access]:
        _check(op)
        inputs = [_first(op)] + [_second(op)] * (op.b_in != Storage.NUMBER)
        table = table_accesses(op, ITEM_BYTES.get(op.output_in) == 1, config)
        output = _output(op).access(config, writes=True)
        return [*(side.access(config) for side in inputs), *table, output]

    def execute(self, op: Alu, state: State) -> None:
        a = _first(op).read(state)
        b: Any = op.b if op.b_in == Storage.NUMBER else _second(op).read(state)
        multiplier = {AluOp.MULTIPLY: b, AluOp.SQUARE: a}.get(op.op, op.multiplier)
        shift = b & MAX_SHIFT if op.op == AluOp.SHIFT else op.shift
        results = _combined(op, a, b)
        if op.op in _MAY_WRAP:
            results = results.astype(np.int32)
        results = _rescaled(results.astype(np.int64, copy=False), multiplier, shift, op.rounding)
        if op.clamps:
            results = np.minimum(np.maximum(results + op.zero, op.low), op.high)
        elif op.zero:
            results = results + op.zero
        if op.looks_up:
            results = looked_up(op, state, results.astype(np.int8)).astype(np.int64)
        _output(op).write(state, results)

    def own_steps(self, op: Alu, config: Config) -> int:
        blocks = op.height * op.width * ceil_div(op.channels, config.lanes)
        if op.op == AluOp.GATHER:
            return int(blocks * config.lanes)
        term_steps = alu_term_steps((op.a_in, op.a_repeats), (op.b_in, op.b_repeats))
        block_steps = alu_block_steps(config, op.fold, op.depth, term_steps)
        return int(blocks * max(block_steps, alu_turns(op.output_in, op.fold)))

    def cycles(self, op: Alu, config: Config) -> int:
        """No later step hides the turns that the last block takes to be written."""
        return super().cycles(op, config) + alu_turns(op.output_in, op.fold) - 1

    def work(self, op: Alu, config: Config) -> Work:
        results = op.height * op.width * op.channels
        work = super().work(op, config)._replace(steps=self.steps(op, config), rescales=results)
        if op.op == AluOp.GATHER:  # It reads an entry for each result, not the whole table.
            entries = {Memory.ACTIVATION: results * ITEM_BYTES[op.b_in]}
            return work._replace(read_bytes={**work.read_bytes, **entries})
        return work


def _check(op: Alu) -> None:
    if Storage.NUMBER in (op.a_in, op.output_in):
        raise IllegalInstruction("only b can be a number")
    if op.fold != Fold.NONE and (op.op not in _FOLDS or op.b_in != Storage.NUMBER):
        raise IllegalInstruction("a fold is by add, minimum or maximum, and takes no b")
    if op.fold == Fold.LANES and (op.channels != 1 or op.a_repeats):
        raise IllegalInstruction("a fold by lanes has one channel, and its a does not repeat")
    if op.op == AluOp.GATHER and (op.a_in != Storage.ROWS or op.b_in not in ITEM_BYTES):
        raise IllegalInstruction("gather takes a from rows, and b from the activation scratchpad")
    if op.op in (AluOp.LEADING_ZEROS, AluOp.SQUARE) and op.b_in != Storage.NUMBER:
        raise IllegalInstruction(f"{op.op.name.lower()} takes no b")


def _first(op: Alu) -> _Operand:
    loops: tuple[Loop, ...] = (op.height, op.a_y_stride), (op.width, op.a_x_stride)
    if op.fold == Fold.STEPS:
        loops += ((op.depth, op.k_stride),)
    count = op.depth if op.fold == Fold.LANES else op.channels
    return _Operand(op.a_in, op.a, loops, count, op.a_repeats)


def _second(op: Alu) -> _Operand:
    if op.op == AluOp.GATHER:
        return _Operand(op.b_in, op.b, (), op.depth)
    loops = (op.height, op.b_y_stride), (op.width, op.b_x_stride)
    return _Operand(op.b_in, op.b, loops, op.channels, op.b_repeats)


def _output(op: Alu) -> _Operand:
    loops = (op.height, op.output_y_stride), (op.width, op.output_x_stride)
    return _Operand(op.output_in, op.output, loops, op.channels)


def _combined(op: Alu, a: _Values, b: Any) -> Any:
    if op.fold != Fold.NONE:
        return _FOLDS[op.op].reduce(a, axis=2, keepdims=op.fold == Fold.LANES)
    if op.op == AluOp.GATHER:
        return b.take(a, mode="clip")
    if op.op == AluOp.LEADING_ZEROS:
        _, bit_length = np.frexp(a.astype(np.uint32).astype(np.float64))
        return 32 - bit_length
    return _BINARY[op.op](a, b) if op.op in _BINARY else a


def _rescaled(value: _Values, multiplier: Any, shift: Any, rounding: AluRounding) -> _Values:
    if rounding == AluRounding.FLOOR:
        return np.asarray(value * multiplier >> shift)
    if rounding == AluRounding.UP:
        product = value * multiplier
        if isinstance(shift, int) and shift < MAX_SHIFT:  # Then the sum fits 64 bits.
            return np.asarray(product + (1 << shift >> 1) >> shift)
        half_bit = (product >> np.maximum(shift - 1, 0)) & (shift > 0)
        return np.asarray((product >> shift) + half_bit)
    return rescale(value, multiplier, shift, Rounding(rounding))

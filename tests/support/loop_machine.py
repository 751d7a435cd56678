"""The instruction set as plain loops over Python integers, following the reference page."""

import functools
import itertools
import math
import operator
from collections import defaultdict
from types import SimpleNamespace

from support.rounding import exact_rescale
from tilewright.accel import isa
from tilewright.accel.isa import AluOp, ElementwiseOp, Fold, PoolOp, Result, Rounding, Storage
from tilewright.accel.memories import Memory

ITEM_BYTES = {Storage.INT8: 1, Storage.UINT8: 1, Storage.INT16: 2, Storage.INT32: 4}
ALU_FUNCTIONS = {
    AluOp.ADD: operator.add,
    AluOp.SUBTRACT: operator.sub,
    AluOp.MINIMUM: min,
    AluOp.MAXIMUM: max,
    AluOp.AND: operator.and_,
    AluOp.OR: operator.or_,
    AluOp.XOR: operator.xor,
    AluOp.LESS: operator.lt,
    AluOp.LEADING_ZEROS: lambda a, _: 32 - (a % (1 << 32)).bit_length(),
    AluOp.MULTIPLY: lambda a, _: a,
    AluOp.SQUARE: lambda a, _: a,
    AluOp.SHIFT: lambda a, _: a,
}


def loops(*extents):
    return itertools.product(*map(range, extents))


class LoopMachine:
    """Scratchpads start empty, so reading a byte that nothing wrote is a KeyError."""

    def __init__(self, config, dram):
        self.block_in, self.block_out = config.gemm.block_in, config.gemm.block_out
        self.lanes, self.bus_bytes = config.lanes, config.dram.bytes_per_cycle
        self.memories = defaultdict(dict, {Memory.DRAM: bytearray(dram)})
        self.touched = set()

    def read(self, memory, address, size=1):
        self.touched.update((memory, address + i, False) for i in range(size))
        content = [self.memories[memory][address + i] for i in range(size)]
        return int.from_bytes(content, "little", signed=True)

    def write(self, memory, address, value, size=1):
        for i in range(size):
            self.touched.add((memory, address + i, True))
            self.memories[memory][address + i] = value >> 8 * i & 0xFF

    def run(self, op):
        self.touched = set()
        match op:
            case isa.Transfer():
                self._transfer(op)
            case isa.LoadPacked():
                for i, weight in enumerate(self._unpacked(op)):
                    self.write(op.memory, op.row * self.block_in * self.block_out + i, weight)
            case isa.LoadBiases():
                first_bias = op.dram + max(8, math.gcd(12 * self.block_out, self.bus_bytes))
                for i in range(op.rows * self.block_out):
                    record = 12 * (op.row * self.block_out + i)
                    self.write(op.memory, record, self.read(Memory.DRAM, first_bias + 4 * i, 4), 4)
                    self.write(op.memory, record + 4, self.read(Memory.DRAM, op.dram, 8), 8)
            case isa.RowLoad():
                size = self.block_out * (self.block_in if op.memory == Memory.WEIGHT else 12)
                for i in range(op.rows * size):
                    self.write(op.memory, op.row * size + i, self.read(Memory.DRAM, op.dram + i))
            case isa.Move() | isa.Transpose():
                for y, x, c in loops(op.height, op.width, op.channels):
                    self._move(op, y, x, c)
            case isa.Alu():
                for y, x, c in loops(op.height, op.width, op.channels):
                    self._alu_result(op, y, x, c)
            case isa.Compute():
                for y, x, c in loops(op.height, op.width, op.channels):
                    self._result(op, y, x, c)

    def _transfer(self, op):
        for plane, row, i in loops(op.planes, op.rows, op.length):
            far = Memory.DRAM, op.dram + plane * op.dram_plane_stride + row * op.dram_row_stride + i
            near = Memory.ACTIVATION, op.address + plane * op.plane_stride + row * op.row_stride + i
            source, target = (far, near) if isinstance(op, isa.Load) else (near, far)
            self.write(*target, self.read(*source))

    def _unpacked(self, op):
        size = math.gcd(self.block_in * self.block_out, self.bus_bytes)
        beats = (
            self.read(Memory.DRAM, at, size) for at in range(op.dram, op.dram + op.length, size)
        )
        offset, group, planes, widths = next(beats), 2 * size, [], []
        for _ in range(op.rows * self.block_in * self.block_out // group):
            if not widths:
                header = next(beats)
                widths = [8 - (header >> 3 * n & 7) for n in range(8 * size // 3)]
            width = widths.pop(0)
            while len(planes) < width:
                beat = next(beats)
                planes += [beat >> group * n for n in range(4)]
            own, planes = planes[:width], planes[width:]
            for i in range(group):
                value = sum((plane >> i & 1) << bit for bit, plane in enumerate(own))
                yield offset + value - (value >> width - 1 << width)

    def _looked_up(self, op, value):
        return self.read(Memory.ACTIVATION, op.table + (value + 128) % 256)

    def _move(self, op, y, x, c):
        source = op.input + y * op.y_stride
        target = op.output + y * op.output_y_stride + x * op.output_x_stride
        if isinstance(op, isa.Transpose):
            source, target = source + c * op.x_stride + x, target + c
        else:
            source += x * op.x_stride + c * op.input_step
            target += c * op.output_step
        self.write(Memory.ACTIVATION, target, self.read(Memory.ACTIVATION, source))

    def _alu_result(self, op, y, x, c):
        a_at = op.a + y * op.a_y_stride + x * op.a_x_stride
        b = op.b
        if op.fold == Fold.LANES:
            terms = [self._element(op.a_in, a_at, k) for k in range(op.depth)]
        else:
            starts = (a_at + k * op.k_stride for k in range(op.depth if op.fold else 1))
            terms = [self._element(op.a_in, start, c, op.a_repeats) for start in starts]
        if op.op == AluOp.GATHER:
            value = self._element(op.b_in, op.b, min(max(terms[0], 0), op.depth - 1))
        elif op.fold:
            value = functools.reduce(ALU_FUNCTIONS[op.op], terms)
        else:
            if op.b_in != Storage.NUMBER:
                b_at = op.b + y * op.b_y_stride + x * op.b_x_stride
                b = self._element(op.b_in, b_at, c, op.b_repeats)
            value = ALU_FUNCTIONS[op.op](terms[0], b)
        multiplier = b if op.op == AluOp.MULTIPLY else op.multiplier
        multiplier = value if op.op == AluOp.SQUARE else multiplier
        shift = b % 64 if op.op == AluOp.SHIFT else op.shift
        value = exact_rescale(_wrapped(value), multiplier, shift, op.rounding) + op.zero
        value = min(max(value, op.low), op.high) if op.clamps else value
        value = self._looked_up(op, value) if op.looks_up else value
        output = op.output + y * op.output_y_stride + x * op.output_x_stride
        memory, address, size = self._place(op.output_in, output, c)
        if op.output_in == Storage.ROWS and c % self.lanes == 0:
            self.write(memory, address, 0, 4 * self.block_out)
        self.write(memory, address, value, size)

    def _place(self, storage, start, c, repeats=False):
        if storage == Storage.ROWS:
            row = start + (0 if repeats else c // self.lanes)
            return Memory.ACCUMULATOR, 4 * (row * self.block_out + c % self.lanes), 4
        size = ITEM_BYTES[storage]
        return Memory.ACTIVATION, start + (0 if repeats else c * size), size

    def _element(self, storage, start, c, repeats=False):
        value = self.read(*self._place(storage, start, c, repeats))
        return value % 256 if storage == Storage.UINT8 else value

    def _result(self, op, y, x, c):
        output = op.output + y * op.output_y_stride + x * op.output_x_stride
        if not isinstance(op, isa.Windowed):
            self.write(Memory.ACTIVATION, output + c, self._pointwise(op, y, x, c))
            return
        block, lane = divmod(c, self.block_out)
        row = op.accumulator + (block * op.height + y) * op.width + x
        partial = 4 * (row * self.block_out + lane)
        terms = [self.read(Memory.ACCUMULATOR, partial, 4) if op.resume else 0]
        terms += self._terms(op, y, x, c)
        total = max(terms) if isinstance(op, isa.Pool) and op.op == PoolOp.MAX else sum(terms)
        total = _wrapped(total)
        if op.result == Result.PARTIAL:
            self.write(Memory.ACCUMULATOR, partial, total, 4)
        elif op.result == Result.INT32:
            self.write(Memory.ACTIVATION, output + 4 * c, total, 4)
        elif isinstance(op, isa.Pool):
            self.write(Memory.ACTIVATION, output + c, _finish(op, total, op.multiplier, op.shift))
        else:
            record = 12 * (op.parameters * self.block_out + c)
            bias, multiplier, shift = (
                self.read(Memory.PARAMETER, record + i, 4) for i in (0, 4, 8)
            )
            value = _finish(op, total + bias, multiplier % (1 << 31), shift % 64)
            value = self._looked_up(op, value) if op.looks_up else value
            if isinstance(op, isa.Gemm) and op.combines:
                final = {k[6:]: v for k, v in vars(op).items() if k.startswith("final_")}
                fields = SimpleNamespace(**vars(op) | final, other_repeats=0)
                value = self._combined(fields, value, y, x, c)
            self.write(Memory.ACTIVATION, output + c, value)

    def _terms(self, op, y, x, c):
        is_gemm = isinstance(op, isa.Gemm)
        for ky, kx, k in loops(op.kernel_height, op.kernel_width, op.depth if is_gemm else 1):
            row = y * op.y_stride + ky * op.ky_stride - op.top
            column = x * op.x_stride + kx * op.kx_stride - op.left + k
            if isinstance(op, isa.Scan):
                row -= (op.kernel_height - op.first_height) * op.ky_stride
                column -= (op.kernel_width - op.first_width) * op.kx_stride
            tap = 0
            if 0 <= row < op.row_limit and 0 <= column < op.column_limit:
                address = op.input + row + column + (0 if is_gemm else c)
                tap = self.read(Memory.ACTIVATION, address)
                tap = (tap % 256 - 128 if is_gemm and op.unsigned else tap) - op.input_zero
            yield tap if isinstance(op, isa.Pool) else tap * self._weight(op, ky, kx, k, c)

    def _weight(self, op, ky, kx, k, c):
        tile = op.weights + c // self.block_out * op.weights_block_stride
        row = ky * op.kernel_width + kx if isinstance(op, isa.Scan) else kx * op.kernel_height + ky
        if isinstance(op, isa.Gemm):
            tile += ky * op.weights_ky_stride + kx * op.weights_kx_stride + k // self.block_in
            row = k % self.block_in
        address = (tile * self.block_in + row) * self.block_out + c % self.block_out
        return self.read(Memory.WEIGHT, address) - op.weight_zero

    def _pointwise(self, op, y, x, c):
        first = op.input + y * op.y_stride + x * op.x_stride
        if isinstance(op, isa.Lookup):
            return self._looked_up(op, self.read(Memory.ACTIVATION, first + c))
        return self._combined(op, self._element(Storage.INT8, first, c, op.input_repeats), y, x, c)

    def _combined(self, op, value, y, x, c):
        other = op.other + y * op.other_y_stride + x * op.other_x_stride
        a = value - op.input_zero
        b = self._element(Storage.INT8, other, c, op.other_repeats) - op.other_zero
        if op.op == ElementwiseOp.PRELU and a < 0:
            return _finish(op, a * b, op.other_multiplier, op.other_shift)
        if op.op == ElementwiseOp.PRELU:
            return _finish(op, a, op.multiplier, op.shift)
        if op.op == ElementwiseOp.MULTIPLY:
            return _finish(op, a * b, op.multiplier, op.shift)
        a = exact_rescale(a << 20, op.input_multiplier, op.input_shift, Rounding.DOUBLE)
        b = exact_rescale(b << 20, op.other_multiplier, op.other_shift, Rounding.DOUBLE)
        return _finish(op, a + b if op.op == ElementwiseOp.ADD else a - b, op.multiplier, op.shift)


def _wrapped(value):
    return (value + (1 << 31)) % (1 << 32) - (1 << 31)


def _finish(op, value, multiplier, shift):
    scaled = exact_rescale(value, multiplier, shift, op.rounding) + op.output_zero
    return min(max(scaled, op.low), op.high)

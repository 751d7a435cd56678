"""The tasks of a random program that use the ALU. They reach its rows through other `alu`s."""

from dataclasses import replace

import numpy as np

from support.program_tasks import compute_and_store, random_shape, with_table
from tilewright.accel.isa import Alu, AluOp, AluRounding, Fold, Pool, Result, Storage
from tilewright.accel.memories import Memory
from tilewright.accel.timing import ITEM_BYTES, ceil_div

PLACES = (*ITEM_BYTES, Storage.INT32, Storage.ROWS, Storage.ROWS)
LEAST, MOST = -(1 << 31), (1 << 31) - 1


def _number(task, bits=32):
    """Of any length up to `bits`, and often at an end of the range or a power of two."""
    top = 1 << task.pick(bits, task.between(1, bits)) - 1
    return task.pick(-top, top - 1, top // 2, *(task.between(-top, top - 1) for _ in range(5)))


def _fill(task, storage, size, bits):
    """The address of `size` bytes or rows that hold numbers of up to `bits`."""
    lanes = task.config.lanes
    item_bytes = ITEM_BYTES.get(storage, 4)
    count = size * lanes if storage == Storage.ROWS else ceil_div(size, item_bytes)
    lengths = task.random.integers(1, bits + 1, count) if task.chance(0.5) else np.full(count, bits)
    tops = 1 << lengths - 1
    values = task.random.integers(-tops, tops)
    ends = task.random.integers(0, 12, count)
    values = np.select([ends == 0, ends == 1, ends == 2], [-tops, tops - 1, 0], values)
    address = task.load(values.astype(f"<i{item_bytes}").view(np.int8))
    if storage != Storage.ROWS:
        return address
    rows = task.allocate(Memory.ACCUMULATOR, size)
    target = {"output_in": Storage.ROWS, "output": rows}
    task.instructions.append(Alu(channels=count, a_in=Storage.INT32, a=address, **target))
    return rows


def _run(task, storage, count):
    """The bytes or rows that some elements take."""
    if storage == Storage.ROWS:
        return ceil_div(count, task.config.lanes)
    return count * ITEM_BYTES[storage]


def _layout(task, storage, height, width, run):
    if storage != Storage.ROWS:
        return task.layout(height, width, run)
    x_stride = run + task.pick(0, 0, 1)
    return width * x_stride, x_stride, height * width * x_stride


def _operand(task, op, name, storage, run, bits):
    y_stride, x_stride, span = _layout(task, storage, op.height, op.width, run)
    fields = {
        name: _fill(task, storage, span, bits),
        f"{name}_in": storage,
        f"{name}_y_stride": 0 if task.chance(0.15) else y_stride,
        f"{name}_x_stride": 0 if task.chance(0.15) else x_stride,
    }
    return replace(op, **fields)


def _shape(task):
    return random_shape(task) | {"channels": task.extent(task.config.lanes)}


def _finish(task, op, bits):
    """Rescales values of about `bits`, and stores the results."""
    if task.chance(0.7):
        multiplier = task.pick(1, _number(task), _number(task))
        is_product = op.op in (AluOp.MULTIPLY, AluOp.SQUARE)
        length = 2 * bits if is_product else bits + multiplier.bit_length()
        shift = task.pick(task.between(0, 63), *[max(length - task.between(4, 20), 0)] * 3)
        op = replace(op, multiplier=multiplier, shift=min(shift, 63), zero=_number(task, 17))
    bounds = task.pick((-(1 << 16), (1 << 16) - 1), sorted(_number(task, 17) for _ in range(2)))
    low, high = bounds[::-1] if task.chance(0.1) else bounds
    op = replace(op, rounding=task.pick(*AluRounding), low=low, high=high)
    op = replace(op, clamps=int(task.chance(0.3)), output_in=task.pick(*PLACES))
    if op.output_in == Storage.ROWS:
        op = _through_rows(task, op)
    elif ITEM_BYTES[op.output_in] == 1:
        op = with_table(task, op)
    compute_and_store(task, op, op.channels * ITEM_BYTES[getattr(op, "output_in", Storage.INT32)])


def _through_rows(task, op):
    """Runs `op`, and returns an instruction that reads the whole of each row that it wrote."""
    run = _run(task, Storage.ROWS, op.channels)
    y_stride, x_stride, span = _layout(task, Storage.ROWS, op.height, op.width, run)
    rows = task.allocate(Memory.ACCUMULATOR, span)
    op = replace(op, output=rows, output_y_stride=y_stride, output_x_stride=x_stride)
    task.instructions.append(op)
    if x_stride == run and task.config.units.pool and task.chance(0.3):
        # Only a partial sum shows the columns beyond the lanes. Every tap here is padding.
        shape = {"width": span, "channels": task.config.gemm.block_out}
        return Pool(**shape, row_limit=0, resume=1, accumulator=rows, result=Result.INT32)
    source = {"a_in": Storage.ROWS, "a": rows, "a_y_stride": y_stride, "a_x_stride": x_stride}
    shape = {"height": op.height, "width": op.width, "channels": run * task.config.lanes}
    return Alu(**shape, **source, output_in=Storage.INT32)


def binary(task):
    function, bits = task.pick(*(f for f in AluOp if f != AluOp.GATHER)), task.pick(3, 12, 32, 32)
    # Fields that the operation has no use for must not matter.
    unused = {"depth": task.between(1, 40), "k_stride": task.gap()}
    op = Alu(**_shape(task), **unused, op=function, b=_number(task, bits))
    takes_number = function in (AluOp.LEADING_ZEROS, AluOp.SQUARE) or task.chance(0.2)
    for name in "a" if takes_number else "ab":
        storage, repeats = task.pick(*PLACES), int(task.chance(0.25))
        run = _run(task, storage, 1 if repeats else op.channels)
        op = replace(_operand(task, op, name, storage, run, bits), **{f"{name}_repeats": repeats})
    _finish(task, op, bits)


def fold(task):
    function = task.pick(AluOp.ADD, AluOp.MINIMUM, AluOp.MAXIMUM)
    storage, bits = task.pick(*PLACES), task.pick(3, 12, 32, 32)
    op = Alu(**_shape(task), op=function, b=_number(task), b_repeats=task.between(0, 1))
    if task.chance(0.5):
        op = replace(op, fold=Fold.LANES, channels=1, depth=op.channels, k_stride=task.gap())
        run = _run(task, storage, op.depth)
    else:
        op = replace(op, fold=Fold.STEPS, depth=task.between(1, 5), a_repeats=int(task.chance(0.2)))
        run = _run(task, storage, op.channels)
        op = replace(op, k_stride=task.pick(run, run, 0, 1))
        run += (op.depth - 1) * op.k_stride
    _finish(task, _operand(task, op, "a", storage, run, bits), bits)


def gather(task):
    storage, entries = task.pick(*ITEM_BYTES), task.pick(1, 16, task.between(2, 513))
    op = Alu(**_shape(task), op=AluOp.GATHER, depth=entries, a_repeats=int(task.chance(0.2)))
    index_bits = task.pick(32, *[entries.bit_length() + 1] * 3)
    op = _operand(task, op, "a", Storage.ROWS, _run(task, Storage.ROWS, op.channels), index_bits)
    table = _fill(task, storage, _run(task, storage, entries), 32)
    unused = {"b_y_stride": task.gap(), "b_x_stride": task.gap()}
    _finish(task, replace(op, b_in=storage, b=table, **unused), 8 * ITEM_BYTES[storage])

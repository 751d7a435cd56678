"""The pieces of a random program. Each task loads its operands, computes, and stores the result."""

import dataclasses
import math
from dataclasses import replace

import numpy as np

from tilewright.accel.fixed_point import to_fixed_point
from tilewright.accel.isa import (
    ADD_HEADROOM_BITS,
    MAX_BYTE_STEP,
    Depthwise,
    Elementwise,
    ElementwiseOp,
    Epilogue,
    Gemm,
    Load,
    LoadBiases,
    LoadPacked,
    LoadParameters,
    LoadSparse,
    LoadWeights,
    Lookup,
    Move,
    Pool,
    PoolOp,
    Result,
    Rounding,
    Scan,
    SparseGemm,
    Store,
    Transpose,
)
from tilewright.accel.memories import Memory, bank_bytes, row_beat_bytes, row_bytes, row_count
from tilewright.accel.packed_weights import can_pack, pack
from tilewright.accel.sparse_weights import index_row_bytes
from tilewright.accel.timing import LINE_COLUMNS, scanned_lines
from tilewright.accel.units.epilogue import FINAL_FIELDS
from tilewright.accel.units.unpacker import biases_offset
from tilewright.accel.units.windowed import can_read_both_inputs

MAX_TENSOR_BYTES = 3000


class NoRoom(Exception):
    """The drawn shape does not fit; draw another."""


class Task:
    """Instructions, with the scratchpad regions that they own and the constants that they read."""

    def __init__(self, config, random, dram_start, live, finished):
        self.config, self.random, self.dram_end = config, random, dram_start
        self.instructions, self.regions, self.constants = [], [], []
        self._taken = [region for task in live for region in task.regions]
        self._freed = [region for task in finished[-2:] for region in task.regions]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def gap(self):
        return self.pick(0, 0, 1, self.between(2, 19))

    def extent(self, block):
        """Whole blocks, or a tail."""
        return self.pick(block, 2 * block, self.between(1, block), self.between(1, 3 * block))

    def zero_point(self):
        return self.pick(0, -128, 127, *(self.between(-100, 100) for _ in range(3)))

    def allocate(self, memory, rows):
        """Favours the places where faults hide: just freed, across banks, and at either end."""
        last = row_count(memory, self.config) - rows
        if last < 0 or (memory == Memory.ACTIVATION and rows > MAX_TENSOR_BYTES):
            raise NoRoom
        freed = [start for kind, start, _ in self._freed if kind == memory]
        for _ in range(8):
            places = [self.between(0, last), self.between(0, last), self.pick(0, last)]
            places += [self.pick(*freed)] * 2 if freed else []
            if memory == Memory.ACTIVATION:
                bank = self.between(1, self.config.sram.activation_banks - 1)
                edge = bank * bank_bytes(self.config)
                places += [edge - self.between(0, rows), edge - self.pick(0, rows)]
            start = min(max(self.pick(*places), 0), last)
            if not any(
                kind == memory and low < start + rows and start < high
                for kind, low, high in self._taken + self.regions
            ):
                self.regions.append((memory, start, start + rows))
                return start
        raise NoRoom

    def reserve(self, size, alignment=1):
        start = self.dram_end + self.gap()
        if self.chance(0.1):
            start = max(start, start + -start % 4096 - self.between(0, size))
        start += -start % alignment
        self.dram_end = start + size
        return start

    def constant(self, values, alignment=1):
        content = np.frombuffer(values.tobytes(), np.uint8)
        self.constants.append((self.reserve(content.size, alignment), content))
        return self.constants[-1][0]

    def values(self, count, zero, spread):
        low, high = max(zero - spread, -128), min(zero + spread, 127)
        return self.random.integers(low, high + 1, count).astype(np.int8)

    def load(self, values):
        address = self.allocate(Memory.ACTIVATION, values.size)
        dram = self.constant(values)
        self.instructions.append(Load(dram=dram, address=address, length=values.size))
        return address

    def load_rows(self, cls, values):
        size = row_bytes(cls.memory, self.config)
        rows = values.nbytes // size
        row = self.allocate(cls.memory, rows)
        alignment, fields = row_beat_bytes(cls.memory, self.config), {}
        if self.config.units.unpacker and cls is LoadWeights and can_pack(self.config):
            if self.chance(0.5):
                offset = int(self.pick(0, values[0], values[0], self.zero_point()))
                cls, values = LoadPacked, pack(values, offset, self.config)
                fields = {"length": values.size}
        elif self.config.units.unpacker and cls is LoadParameters and self.chance(0.3):
            records = values.reshape(-1, 3)
            opening = np.resize(records[0, 1:], biases_offset(self.config) // 4)
            cls, values = LoadBiases, np.concatenate([opening, records[:, 0]])
        dram = self.constant(values, alignment)
        self.instructions.append(cls(dram=dram, row=row, rows=rows, **fields))
        return row

    def layout(self, outer, inner, run):
        """(outer stride, inner stride, span) of runs that do not overlap, in either loop order."""
        transposed = self.chance(0.2)
        small = run + self.gap()
        large = small * (outer if transposed else inner) + self.gap()
        outer_stride, inner_stride = (small, large) if transposed else (large, small)
        span = (outer - 1) * outer_stride + (inner - 1) * inner_stride + run
        if span > MAX_TENSOR_BYTES:
            raise NoRoom
        return outer_stride, inner_stride, span

    def store(self, address, length, planes=1, rows=1, plane_stride=0, row_stride=0):
        dram_plane_stride, dram_row_stride, span = self.layout(planes, rows, length)
        store = Store(
            dram=self.reserve(span),
            address=address,
            length=length,
            rows=rows,
            planes=planes,
            dram_row_stride=dram_row_stride,
            dram_plane_stride=dram_plane_stride,
            row_stride=row_stride,
            plane_stride=plane_stride,
        )
        self.instructions.append(store)
        return store

    def scale(self, magnitude, target=70):
        """A multiplier and shift that bring `magnitude` to `target`. Short ones make ties."""
        multiplier, shift = to_fixed_point(target / max(magnitude, 1))
        dropped = min(self.pick(0, 0, 29, 30, self.between(1, 28)), shift)
        if self.chance(0.3):
            return 1 << 30, shift
        return multiplier >> dropped, shift - dropped


def random_shape(task):
    sides = [task.between(1, 4), task.between(1, 5)]
    if task.chance(0.05):
        sides = task.pick([task.between(17, 300), 1], [1, task.between(17, 300)])
    channels = task.extent(task.config.gemm.block_out)
    return {"height": sides[0], "width": sides[1], "channels": channels}


def _requantization(task):
    clamp = sorted([task.between(-128, 127), task.between(-128, 127)])
    low, high = task.pick(*[(-128, 127)] * 12, (-100, 90), (-70, 127), clamp, clamp[::-1])
    zero = task.pick(0, task.between(-128, 127), task.between(-30, 30), task.between(-30, 30))
    return {"rounding": task.pick(*Rounding), "output_zero": zero, "low": low, "high": high}


def compute_and_store(task, op, run=None, has_gaps=False):
    """`run` is the bytes from a position's first result to its last."""
    run = run or op.channels * (4 if getattr(op, "result", None) == Result.INT32 else 1)
    y_stride, x_stride, span = task.layout(op.height, op.width, run)
    op = replace(op, output_y_stride=y_stride, output_x_stride=x_stride)
    if has_gaps or task.chance(0.5):
        # Known bytes around and between the results show a write that strays.
        before = task.gap()
        size = before + span + task.gap()
        address = task.load(task.values(size, 0, 128))
        task.instructions.append(replace(op, output=address + before))
        task.store(address, size)
        return
    address = task.allocate(Memory.ACTIVATION, span)
    op = replace(op, output=address)
    if task.chance(0.3) and task.config.units.lookup:
        # The next instruction reads these results with no wait between them.
        table = task.load(task.random.permutation(256).astype(np.uint8))
        address = task.allocate(Memory.ACTIVATION, span)
        task.instructions.append(op)
        source = {"input": op.output, "y_stride": y_stride, "x_stride": x_stride}
        target = {"output": address, "output_y_stride": y_stride, "output_x_stride": x_stride}
        op = Lookup(height=op.height, width=op.width, channels=run, table=table, **source, **target)
    task.instructions.append(op)
    task.store(address, run, op.height, op.width, y_stride, x_stride)


def _window(task, op, pixel_bytes, x_step, spread):
    """Lays an image under the window of `op`, with padding on some sides, and loads it."""
    y_step, y_dilation, x_dilation = (task.pick(1, 1, 2) for _ in range(3))
    if isinstance(op, Depthwise) and op.advance < op.kernel_width:
        x_step = op.advance * x_dilation
    if isinstance(op, Scan):
        y_step, x_step = op.y_advance * y_dilation, op.advance * x_dilation
    run = op.depth if isinstance(op, Gemm) else op.channels
    run_pixels = -(-run // pixel_bytes)
    top, bottom, left, right = (task.pick(0, 0, 0, 1, 1, 2) for _ in range(4))
    unread = (0, 0)
    if isinstance(op, Scan):
        unread_taps = op.kernel_height - op.first_height, op.kernel_width - op.first_width
        unread = unread_taps[0] * y_dilation, unread_taps[1] * x_dilation
        top, left = top + unread[0], left + unread[1]
    rows = (op.height - 1) * y_step + (op.kernel_height - 1) * y_dilation + 1 - top - bottom
    columns = (op.width - 1) * x_step + (op.kernel_width - 1) * x_dilation + run_pixels
    columns -= left + right
    if min(rows, columns) < 1:
        raise NoRoom
    pitch = columns * pixel_bytes + task.gap()
    zero = task.zero_point()
    # A limit may lie anywhere after the last real row or column, up to the first padded one.
    row_limit = (rows - 1) * pitch + task.pick(1, pitch)
    column_limit = columns * pixel_bytes - task.pick(0, pixel_bytes - 1)
    tail = 0 if isinstance(op, Gemm) else op.channels - 1
    image = task.values(row_limit - 1 + column_limit + tail, zero, spread)
    op = replace(
        op,
        input=task.load(image),
        input_zero=zero,
        y_stride=y_step * pitch,
        x_stride=x_step * pixel_bytes,
        ky_stride=y_dilation * pitch,
        kx_stride=x_dilation * pixel_bytes,
        top=(top - unread[0]) * pitch,
        left=(left - unread[1]) * pixel_bytes,
        row_limit=row_limit,
        column_limit=column_limit,
    )
    return op, image.astype(np.int64) - zero


def _weights(task, op, tiles_per_block, spread):
    blocks = -(-op.channels // task.config.gemm.block_out)
    stride = task.pick(tiles_per_block, tiles_per_block, tiles_per_block + 1, 0)
    tiles = (blocks - 1) * stride + tiles_per_block
    if tiles * task.config.multipliers > 4 * MAX_TENSOR_BYTES:
        raise NoRoom
    zero = task.pick(0, task.zero_point())
    values = task.values(tiles * task.config.multipliers, zero, spread)
    if task.chance(0.5):  # Runs of several widths, as packing finds them.
        narrowing = task.random.integers(0, 6, tiles * task.config.multipliers // 16).repeat(16)
        values = (((values.astype(int) - zero) >> narrowing) + zero).astype(np.int8)
    if isinstance(op, SparseGemm):
        row = _sparse_tiles(task, values.reshape(tiles, -1))
    else:
        row = task.load_rows(LoadWeights, values)
    op = replace(op, weights=row, weights_block_stride=stride, weight_zero=zero)
    return op, values.astype(np.int64) - zero


def _sparse_tiles(task, values):
    """With any indices, even two that are equal."""
    indices = task.values((len(values), index_row_bytes(task.config)), 0, 128)
    dram = task.constant(np.hstack([values, indices]), row_beat_bytes(Memory.WEIGHT, task.config))
    row = task.allocate(Memory.WEIGHT, len(values))
    task.instructions.append(LoadSparse(dram=dram, row=row, rows=len(values)))
    return row


def _magnitude(terms, inputs, weights):
    noise = math.sqrt(terms * np.mean(inputs**2) * np.mean(weights**2))
    return noise + terms * abs(inputs.mean() * weights.mean())


def _parameters(task, blocks, magnitude):
    records = []
    for _ in range(blocks * task.config.gemm.block_out):
        bias = task.between(-int(magnitude) - 1, int(magnitude) + 1) // 2
        if task.chance(0.05):
            # The sum with this bias does not fit 32 bits.
            bias = task.pick(-(1 << 31), (1 << 31) - 1)
        multiplier, shift = task.scale(max(magnitude, abs(bias)))
        ignored = task.between(0, 1) << 31, task.between(0, 255) << 6
        records.append((bias % (1 << 32), multiplier | ignored[0], shift | ignored[1]))
    return task.load_rows(LoadParameters, np.array(records, "<u4"))


def _reduce(task, shape, draw_pass):
    """One pass, or several through the accumulators; `draw_pass` gives (op, size of its sums)."""
    blocks = -(-shape["channels"] // task.config.gemm.block_out)
    passes = [draw_pass() for _ in range(task.pick(1, 1, 1, 2, 2, 3))]
    magnitude = math.hypot(*(size for _, size in passes))
    ops = [replace(op, **shape, resume=int(index > 0)) for index, (op, _) in enumerate(passes)]
    if len(ops) > 1:
        row = task.allocate(Memory.ACCUMULATOR, blocks * shape["height"] * shape["width"])
        ops = [replace(op, accumulator=row) for op in ops]
    elif task.config.gemm.is_systolic and isinstance(ops[0], Gemm):
        row = task.allocate(Memory.ACCUMULATOR, shape["height"] * shape["width"])
        ops = [replace(ops[0], accumulator=row)]
    last = replace(ops.pop(), **_requantization(task))
    task.instructions += [replace(op, result=Result.PARTIAL) for op in ops]
    if task.chance(0.25):
        last = replace(last, result=Result.INT32)
    elif isinstance(last, Pool):
        multiplier, shift = task.scale(magnitude)
        last = replace(last, multiplier=multiplier, shift=shift)
    else:
        last = replace(last, parameters=_parameters(task, blocks, magnitude))
        last = _with_epilogue(task, with_table(task, last), shape)
    compute_and_store(task, last)


def with_table(task, op):
    if task.config.units.lookup and task.chance(0.3):
        return replace(op, looks_up=1, table=task.load(task.values(256, 0, 128)))
    return op


def _with_epilogue(task, op, shape):
    if not (isinstance(op, Gemm) and task.config.units.elementwise and task.chance(0.6)):
        return op
    fields = vars(_elementwise(task, shape, (0, 0, 0, 50)))
    own = {field.name for field in dataclasses.fields(Epilogue)} - {"waits"}
    epilogue = {name: fields[name] for name in own & fields.keys()}
    epilogue |= {f"final_{name}": fields[name] for name in FINAL_FIELDS}
    op = replace(op, combines=1, **epilogue)
    if not can_read_both_inputs(op, task.config):
        raise NoRoom
    return op


def gemm(task):
    shape, spread = random_shape(task), task.pick(3, 255)

    def draw_pass():
        kind, block_in = Gemm, task.config.gemm.block_in
        if task.config.gemm.is_sparse and task.chance(0.6):
            kind, block_in = SparseGemm, 2 * block_in
        kernel_height, kernel_width = task.pick(1, 1, 2, 3), task.pick(1, 1, 2, 3)
        pixel_bytes = depth = task.extent(block_in)
        if task.chance(0.3):
            # A run over several pixels, which the padding cuts part of the way through.
            pixel_bytes = task.between(1, block_in)
            depth = pixel_bytes * task.between(2, 4)
        op = kind(**shape, kernel_height=kernel_height, kernel_width=kernel_width, depth=depth)
        op, inputs = _window(task, op, pixel_bytes, task.pick(1, 1, 2), spread)
        if spread == 255 and task.chance(0.3):
            op = replace(op, unsigned=1)
        tiles = -(-depth // block_in)
        kx_stride = tiles + task.pick(0, 0, 1) if kernel_width > 1 else 0
        row_tiles = (kernel_width - 1) * kx_stride + tiles
        ky_stride = task.pick(row_tiles, row_tiles, 1) if kernel_height > 1 else 0
        op, weights = _weights(task, op, (kernel_height - 1) * ky_stride + row_tiles, spread)
        op = replace(op, weights_ky_stride=ky_stride, weights_kx_stride=kx_stride)
        return op, _magnitude(kernel_height * kernel_width * depth, inputs, weights)

    _reduce(task, shape, draw_pass)


def depthwise(task):
    shape, spread, block_in = random_shape(task), task.pick(3, 255), task.config.gemm.block_in

    def draw_pass():
        kernel_height = task.between(1, 4)
        widest = block_in // kernel_height
        kernel_width = task.pick(widest, task.between(1, widest), min(3, widest))
        advance = task.pick(1, kernel_width, task.between(1, kernel_width))
        kernel = {"kernel_height": kernel_height, "kernel_width": kernel_width}
        op = Depthwise(**shape, **kernel, advance=advance)
        op, inputs = _window(task, op, op.channels + task.gap(), task.pick(1, 2), spread)
        op, weights = _weights(task, op, 1, spread)
        return op, _magnitude(kernel_height * kernel_width, inputs, weights)

    _reduce(task, shape, draw_pass)


def scan(task):
    shape, spread, block_in = random_shape(task), task.pick(3, 255), task.config.gemm.block_in
    if task.chance(0.1):
        shape |= {"height": 2, "width": LINE_COLUMNS - task.between(0, 2), "channels": 3}

    def draw_pass():
        height = task.between(1, scanned_lines(task.config))
        width = task.pick(block_in // height, task.between(1, block_in // height))
        op = Scan(**shape, kernel_height=height, kernel_width=width)
        for taps, advance, first in (
            (height, "y_advance", "first_height"),
            (width, "advance", "first_width"),
        ):
            steps = task.pick(1, task.between(1, taps + 1)), task.pick(taps, task.between(1, taps))
            op = replace(op, **dict(zip((advance, first), steps, strict=True)))
        if not 2 <= op.first_width + (op.width - 1) * op.advance <= LINE_COLUMNS:
            raise NoRoom
        op, inputs = _window(task, op, op.channels + task.gap(), 1, spread)
        op, weights = _weights(task, op, 1, spread)
        return op, _magnitude(height * width, inputs, weights)

    _reduce(task, shape, draw_pass)


def pool(task):
    shape, spread, reduction = random_shape(task), task.pick(20, 255), task.pick(*PoolOp)

    def draw_pass():
        kernel = {"kernel_height": task.between(1, 4), "kernel_width": task.between(1, 4)}
        op = Pool(**shape, **kernel, op=reduction)
        op, inputs = _window(task, op, op.channels + task.gap(), task.pick(1, 2), spread)
        if reduction == PoolOp.MAX:
            return op, abs(inputs).max()
        return op, _magnitude(math.prod(kernel.values()), inputs, np.ones(1))

    _reduce(task, shape, draw_pass)


def _operand(task, shape, zero, spread):
    """(address, y stride, x stride, typical size) of a loaded tensor that may be broadcast."""
    y_stride, x_stride, span = task.layout(*shape.values())
    values = task.values(span, zero, spread)
    size = math.sqrt(np.mean((values.astype(np.int64) - zero) ** 2))
    y_stride, x_stride = (0 if task.chance(0.15) else stride for stride in (y_stride, x_stride))
    return task.load(values), y_stride, x_stride, size


def elementwise(task):
    op = _elementwise(task, random_shape(task))
    strides = {"output_y_stride": op.y_stride, "output_x_stride": op.x_stride}
    if task.chance(0.2) and all(strides.values()) and not op.input_repeats:
        task.instructions.append(replace(op, output=op.input, **strides))
        task.store(op.input, op.channels, op.height, op.width, op.y_stride, op.x_stride)
    else:
        compute_and_store(task, op)


def _elementwise(task, shape, given_input=None):
    spread, zeros = task.pick(12, 255), (task.zero_point(), task.zero_point())
    a = given_input or _operand(task, shape, zeros[0], spread)
    b = _operand(task, shape, zeros[1], spread)
    if task.chance(0.3):  # The same at every position.
        b = (b[0], 0, 0, b[3])
    operation = task.pick(*ElementwiseOp)
    multipliers = [task.pick(1 << 30, task.between(1 << 29, (1 << 31) - 1)) for _ in range(2)]
    shifts = [task.pick(31, 32, 33, task.between(31, 54)) for _ in range(2)]
    if task.chance(0.3):
        # So few bits are left that the rounding of each side reaches the result.
        shifts = [task.between(50, 53), task.between(50, 53)]
    magnitude = a[3] * b[3]
    if operation == ElementwiseOp.PRELU:
        multipliers[1], shifts[1] = task.scale(magnitude, target=50)
        magnitude = a[3]
    elif operation != ElementwiseOp.MULTIPLY:
        sides = zip((a[3], b[3]), multipliers, shifts, strict=True)
        magnitude = sum(size * m * 2.0 ** (ADD_HEADROOM_BITS - shift) for size, m, shift in sides)
    multiplier, shift = task.scale(magnitude, target=50)
    return Elementwise(
        **shape,
        **_requantization(task),
        op=operation,
        input=a[0],
        y_stride=a[1],
        x_stride=a[2],
        input_zero=zeros[0],
        input_multiplier=multipliers[0],
        input_shift=shifts[0],
        other=b[0],
        other_y_stride=b[1],
        other_x_stride=b[2],
        other_zero=zeros[1],
        other_multiplier=multipliers[1],
        other_shift=shifts[1],
        multiplier=multiplier,
        shift=shift,
        input_repeats=int(task.chance(0.2)),
        other_repeats=int(task.chance(0.2)),
    )


def lookup(task):
    shape = random_shape(task)
    address, y_stride, x_stride, _ = _operand(task, shape, 0, 128)
    table = task.load(task.values(256, 0, 128))
    op = Lookup(**shape, input=address, y_stride=y_stride, x_stride=x_stride, table=table)
    compute_and_store(task, op)


def move(task):
    shape, step = random_shape(task), task.between(0, MAX_BYTE_STEP)
    input_step, output_step = (1, step) if step and task.chance(0.5) else (step, 1)
    span = (shape["channels"] - 1) * input_step + 1
    address, y_stride, x_stride, _ = _operand(task, shape | {"channels": span}, 0, 128)
    op = Move(**shape, input=address, y_stride=y_stride, x_stride=x_stride)
    op = replace(op, input_step=input_step, output_step=output_step)
    compute_and_store(task, op, (op.channels - 1) * output_step + 1, has_gaps=output_step > 1)


def transpose(task):
    height, (width, channels) = task.between(1, 2), (task.extent(task.config.lanes) for _ in "xc")
    lines = {"height": height, "width": channels, "channels": width}
    address, y_stride, x_stride, _ = _operand(task, lines, 0, 128)
    op = Transpose(height=height, width=width, channels=channels)
    compute_and_store(task, replace(op, input=address, y_stride=y_stride, x_stride=x_stride))


def copy(task):
    """A strided load and store, and then the same again from what was just stored."""
    planes, rows = task.between(1, 3), task.between(1, 6)
    length = task.pick(1, task.between(2, 9), task.between(10, 150), task.between(150, 1500))
    plane_step, row_step = (task.pick(0, length, task.between(1, 2 * length)) for _ in range(2))
    dram = task.reserve((planes - 1) * plane_step + (rows - 1) * row_step + length)
    for _ in range(2):
        plane_stride, row_stride, span = task.layout(planes, rows, length)
        guarded = task.chance(0.5)
        if guarded:
            address = task.load(task.values(span + 2, 0, 128)) + 1
        else:
            address = task.allocate(Memory.ACTIVATION, span)
        shape = {"length": length, "rows": rows, "planes": planes}
        source = {"dram": dram, "dram_plane_stride": plane_step, "dram_row_stride": row_step}
        target = {"address": address, "plane_stride": plane_stride, "row_stride": row_stride}
        task.instructions.append(Load(**shape, **source, **target))
        if guarded:
            task.store(address - 1, span + 2)
        store = task.store(address, length, planes, rows, plane_stride, row_stride)
        dram, plane_step, row_step = store.dram, store.dram_plane_stride, store.dram_row_stride

"""The instruction set, written once.

Each instruction is a frozen dataclass whose fields, in order, are its bit fields. The codec, the
assembly text, the RTL's layouts and the reference page are all derived from these classes.
"""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.accel.memories import Memory, row_count

ISA_VERSION = 2
OPCODE_BITS = 8
FIRST_USER_OPCODE = 128
"""Lower opcodes are kept for built-in instructions, so that no release takes a user's."""
EXTENSION_OPCODE = FIRST_USER_OPCODE - 1
"""Of a word that holds the bits of the next instruction that its own word has no room for."""
MAX_FIELD_BITS = 62
WAIT_BITS = 8
MAX_WAIT = (1 << WAIT_BITS) - 1
ADD_HEADROOM_BITS = 20
"""An add shifts both inputs left by this much before it rescales them, as TFLite does."""
MAX_BYTE_STEP = 4
"""A move can take every byte of a vector, or every second, third or fourth."""


class IllegalInstruction(TilewrightError):
    """An instruction that the hardware cannot hold or run."""


class Engine(IntEnum):
    """Each engine runs its own instructions in program order, beside the other engines. Every
    machine has these, and its units may add more."""

    LOAD = 0
    WEIGHTS = 1
    COMPUTE = 2
    STORE = 3


class Rounding(IntEnum):
    """How `value * multiplier / 2**shift` becomes an integer."""

    DOUBLE = 0  # gemmlowp: to 31 fewer bits with ties up, then the rest with ties away from zero
    AWAY = 1  # once, ties away from zero
    EVEN = 2  # once, ties to even


class Result(IntEnum):
    """What becomes of a finished accumulator."""

    INT8 = 0  # requantised, clamped and written to the activation scratchpad
    INT32 = 1  # written raw, little-endian, to the activation scratchpad
    PARTIAL = 2  # kept in the accumulator scratchpad for a later instruction to resume


class PoolOp(IntEnum):
    SUM = 0
    MAX = 1


class ElementwiseOp(IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    PRELU = 3


class AluOp(IntEnum):
    """What the ALU makes of its operands `a` and `b`, in int32 that wraps."""

    ADD = 0
    SUBTRACT = 1
    MINIMUM = 2
    MAXIMUM = 3
    AND = 4
    OR = 5
    XOR = 6
    LESS = 7  # 1 or 0
    LEADING_ZEROS = 8  # of a's 32 bits
    MULTIPLY = 9  # a, with b in place of the multiplier
    SHIFT = 10  # a, with b's low 6 bits in place of the shift
    GATHER = 11  # entry a of the table at b
    SQUARE = 12  # a, with a in place of the multiplier too


class AluRounding(IntEnum):
    """The modes of `Rounding`, under the same numbers, and two more."""

    DOUBLE = 0
    AWAY = 1
    EVEN = 2
    UP = 3  # once, ties up
    FLOOR = 4


class Storage(IntEnum):
    """Where an operand of the ALU is. The integer types are in the activation scratchpad."""

    NUMBER = 0  # in the instruction
    ROWS = 1  # in the accumulator scratchpad, a block of lanes to a row
    INT8 = 2
    UINT8 = 3
    INT16 = 4
    INT32 = 5


class Fold(IntEnum):
    """Whether the ALU reduces, and how the terms of one result lie."""

    NONE = 0
    STEPS = 1  # a stride apart, so that each lane has a result of its own
    LANES = 2  # next to each other, so that all lanes work on one result


@dataclass(frozen=True)
class Kind:
    """The values that a field can hold."""

    name: str
    bits: Callable[[Config], int]
    signed: bool = False
    minimum: int | None = None  # values below it are illegal even though they fit
    enum: type[IntEnum] | None = None

    def limits(self, config: Config) -> tuple[int, int, int]:
        """The width in bits, the least legal value and the greatest."""
        width = self.bits(config)
        low = -(1 << width - 1) if self.signed else 0
        high = int(max(self.enum)) if self.enum else low + (1 << width) - 1
        return width, low if self.minimum is None else self.minimum, high


def integer(bits: int, *, signed: bool = False, minimum: int | None = None) -> Kind:
    """The kind of a field that holds any number of this width."""
    if not 1 <= bits <= MAX_FIELD_BITS:
        raise TilewrightError(f"a field has 1 to {MAX_FIELD_BITS} bits, not {bits}")
    return Kind(f"{'int' if signed else 'uint'}{bits}", lambda _: bits, signed, minimum)


def choice(enum: type[IntEnum]) -> Kind:
    """The kind of a field that holds a member of an enumeration."""
    if sorted(enum) != list(range(len(enum))) or len(enum) < 2:
        raise TilewrightError(f"{enum.__name__} needs two or more members, numbered from 0")
    return Kind(enum.__name__, lambda _: max(enum).bit_length(), enum=enum)


def _address(memory: Memory, extra_bits: int = 0) -> Callable[[Config], int]:
    return lambda config: (row_count(memory, config) - 1).bit_length() + extra_bits


def _count(bits: int) -> Kind:
    return Kind("count", lambda _: bits, minimum=1)


DRAM = Kind("DRAM bytes", _address(Memory.DRAM))
ACTIVATION = Kind("activation bytes", _address(Memory.ACTIVATION))
# Padding lets a window span more than the scratchpad holds.
OFFSET = Kind("window bytes", _address(Memory.ACTIVATION, extra_bits=2))
TILE = Kind("weight tiles", _address(Memory.WEIGHT))
RECORDS = Kind("parameter rows", _address(Memory.PARAMETER))
SUMS = Kind("accumulator rows", _address(Memory.ACCUMULATOR))
PLACE = Kind("bytes or rows", lambda config: max(ACTIVATION.bits(config), SUMS.bits(config)))
INT8, INT17, INT32 = (integer(bits, signed=True) for bits in (8, 17, 32))
FLAG = Kind("flag", lambda _: 1)
MULTIPLIER = Kind("multiplier", lambda _: 31)
SHIFT = Kind("shift", lambda _: 6)
SIDE, TAPS, CHANNELS, TRANSFERS, RUN = _count(12), _count(8), _count(16), _count(16), _count(23)


def operand(kind: Kind, doc: str, *, default: int) -> Any:
    """Declares a field of an instruction."""
    return dataclasses.field(default=default, metadata={"kind": kind, "doc": doc})


Waits = tuple[int, ...]
"""A distance for each engine, by number. Engines past the end of the tuple are not waited for."""
NO_WAITS: Waits = (0, 0, 0, 0)

_I = TypeVar("_I", bound="Instruction")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(operand,))
def _fields_only(cls: type[_I]) -> type[_I]:
    """A dataclass that keeps the methods of `Instruction`. Generated ones, for up to 35 fields,
    take a twentieth of a short run to make, and their `__init__` is five times slower."""
    made = dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)(cls)
    made._defaults = {field.name: field.default for field in dataclasses.fields(made)}
    return made


@_fields_only
class Instruction:
    """`waits[engine] = d` holds an instruction back until the d-th latest instruction of that
    engine before it in the program has retired; 0 waits for nothing. Waits can only point
    backwards, so no program deadlocks. One that points before the program's start is met."""

    mnemonic: ClassVar[str]
    opcode: ClassVar[int]
    engine: ClassVar[Engine]  # Of the built-in instructions. A user's runs where its unit says.
    _defaults: ClassVar[dict[str, Any]]

    waits: Waits = NO_WAITS

    if not TYPE_CHECKING:

        def __init__(self, **given):
            fields = self._defaults | given
            object.__setattr__(self, "__dict__", fields)
            if len(fields) > len(self._defaults):
                unknown = next(name for name in given if name not in self._defaults)
                raise TypeError(f"{type(self).__name__} has no field '{unknown}'")

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if type(other) is type(self) else NotImplemented

    def __hash__(self) -> int:
        return hash(tuple(vars(self)[name] for name in self._defaults))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={vars(self)[name]!r}" for name in self._defaults)
        return f"{type(self).__qualname__}({fields})"


INSTRUCTIONS: dict[int, type[Instruction]] = {}
"""The built-in instructions by opcode. Opcode 0 is illegal, so running into zeroed memory stops."""


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(operand,))
def instruction(
    mnemonic: str, opcode: int, engine: Engine | None = None
) -> Callable[[type[_I]], type[_I]]:
    """Makes a subclass of `Instruction` into a frozen dataclass that a unit can list."""

    def declare(cls: type[_I]) -> type[_I]:
        cls.mnemonic, cls.opcode = mnemonic, opcode
        if engine is not None:
            cls.engine = engine
        if cls.__module__ == __name__:
            INSTRUCTIONS[opcode] = cls
            return _fields_only(cls)
        return dataclass(frozen=True, kw_only=True)(cls)

    return declare


def from_fields(cls: type[_I], fields: Iterable[tuple[str, Any]]) -> _I:
    """An instruction from all of its fields. A frozen dataclass's own way is ten times slower."""
    op = object.__new__(cls)
    object.__setattr__(op, "__dict__", dict(fields))
    return op


def with_waits(op: _I, waits: Waits) -> _I:
    copy, fields = object.__new__(type(op)), vars(op).copy()
    fields["waits"] = waits
    object.__setattr__(copy, "__dict__", fields)
    return copy


def padded_waits(op: Instruction, engines: int) -> Waits:
    """One wait for each engine of a machine that has this many."""
    waits = op.waits
    if len(waits) == engines:
        return waits
    if any(waits[engines:]):
        raise IllegalInstruction(f"it has {len(waits)} waits and the design has {engines} engines")
    return (*waits[:engines], *[0] * (engines - len(waits)))


@instruction("end", 1, Engine.STORE)
class End(Instruction):
    """Stop fetching, wait until every earlier instruction has retired, and signal completion."""


@_fields_only
class Transfer(Instruction):
    """Moves `planes * rows` runs of `length` bytes, at any alignment on either side."""

    dram: int = operand(DRAM, "first byte in DRAM, from the base register", default=0)
    address: int = operand(ACTIVATION, "first byte in the activation scratchpad", default=0)
    length: int = operand(RUN, "bytes in a run", default=1)
    rows: int = operand(TRANSFERS, "runs in a plane", default=1)
    planes: int = operand(TRANSFERS, "planes", default=1)
    dram_row_stride: int = operand(DRAM, "from one run to the next in DRAM", default=0)
    dram_plane_stride: int = operand(DRAM, "from one plane to the next in DRAM", default=0)
    row_stride: int = operand(ACTIVATION, "from one run to the next on chip", default=0)
    plane_stride: int = operand(ACTIVATION, "from one plane to the next on chip", default=0)


@instruction("load", 2, Engine.LOAD)
class Load(Transfer):
    """Copy from DRAM to the activation scratchpad."""


@instruction("store", 3, Engine.STORE)
class Store(Transfer):
    """Copy from the activation scratchpad to DRAM."""


@_fields_only
class RowLoad(Instruction):
    """Fills whole rows of a scratchpad from consecutive bytes of DRAM. Each beat carries
    gcd(row bytes, bus bytes) bytes, and `dram` is a multiple of that and of 4."""

    memory: ClassVar[Memory]

    dram: int = operand(DRAM, "first byte in DRAM, from the base register", default=0)
    rows: int = operand(RUN, "rows to fill", default=1)


@instruction("load_weights", 4, Engine.WEIGHTS)
class LoadWeights(RowLoad):
    """Copy weight tiles from DRAM. A tile is int8[block_in][block_out]."""

    memory = Memory.WEIGHT
    row: int = operand(TILE, "first tile to fill", default=0)


@instruction("load_parameters", 5, Engine.WEIGHTS)
class LoadParameters(RowLoad):
    """Copy parameter rows from DRAM. A row is int32[block_out][3]: each channel's bias,
    multiplier (low 31 bits) and shift (low 6 bits)."""

    memory = Memory.PARAMETER
    row: int = operand(RECORDS, "first row to fill", default=0)


@instruction("load_packed", 15, Engine.WEIGHTS)
class LoadPacked(RowLoad):
    """Fill weight tiles from a [packed stream](#packed-weights), which must hold exactly `rows` of
    them. A tile has to be a whole number of pairs of beats."""

    memory = Memory.WEIGHT
    row: int = operand(TILE, "first tile to fill", default=0)
    length: int = operand(RUN, "bytes in the stream, a whole number of beats", default=1)


@instruction("load_biases", 16, Engine.WEIGHTS)
class LoadBiases(RowLoad):
    """Fill parameter rows whose channels all have one multiplier and one shift. DRAM holds those
    two as int32, padded to a whole beat, and then int32[block_out] of biases for each row."""

    memory = Memory.PARAMETER
    row: int = operand(RECORDS, "first row to fill", default=0)


@instruction("load_sparse", 18, Engine.WEIGHTS)
class LoadSparse(RowLoad):
    """Copy sparse tiles from DRAM, in a design with `gemm.sparsity = "2:4"`. Each is a tile of
    values, and then a 2-bit index for each value, from bit 0 on and padded to a whole beat. The
    indices are kept beside the tile."""

    memory = Memory.WEIGHT
    row: int = operand(TILE, "first tile to fill", default=0)


@_fields_only
class Compute(Instruction):
    """Produces `height * width * channels` results. Channel blocks are the outermost loop, then
    y, then x. Result (y, x, c) goes to `output + y * output_y_stride + x * output_x_stride + c`
    (`4 * c` for int32). The output may not overlap an input."""

    height: int = operand(SIDE, "extent of y", default=1)
    width: int = operand(SIDE, "extent of x", default=1)
    channels: int = operand(CHANNELS, "extent of c; the last block may be partial", default=1)
    output: int = operand(ACTIVATION, "address of result (0, 0, 0)", default=0)
    output_y_stride: int = operand(ACTIVATION, "output step per y", default=0)
    output_x_stride: int = operand(ACTIVATION, "output step per x", default=0)
    input: int = operand(ACTIVATION, "address of the input", default=0)
    y_stride: int = operand(OFFSET, "input step per y", default=0)
    x_stride: int = operand(OFFSET, "input step per x", default=0)


@_fields_only
class Requantizing(Compute):
    """An int8 result is `clamp(rescale(sum + bias) + output_zero, low, high)`. The bias add is
    33 bits wide and does not wrap."""

    input_zero: int = operand(INT8, "subtracted from every input", default=0)
    rounding: Rounding = operand(choice(Rounding), "of the rescale", default=Rounding.DOUBLE)
    output_zero: int = operand(INT8, "added after the rescale", default=0)
    low: int = operand(INT8, "smallest result", default=-128)
    high: int = operand(INT8, "largest result; it wins over `low`", default=127)


@_fields_only
class Windowed(Requantizing):
    """Reduces a window of taps per result, in int32 that wraps. Tap (ky, kx) of result (y, x) has
    `row = y * y_stride + ky * ky_stride - top` and `column = x * x_stride + kx * kx_stride - left`
    and lies at `input + row + column`. Unless `0 <= row < row_limit` and
    `0 <= column < column_limit` it is padding: nothing is read and it counts as `input_zero`.
    Partial sums take one accumulator row per block of results, in loop order."""

    kernel_height: int = operand(TAPS, "extent of ky", default=1)
    kernel_width: int = operand(TAPS, "extent of kx", default=1)
    ky_stride: int = operand(OFFSET, "input step per ky", default=0)
    kx_stride: int = operand(OFFSET, "input step per kx", default=0)
    top: int = operand(OFFSET, "padding before the first row", default=0)
    left: int = operand(OFFSET, "padding before the first column", default=0)
    row_limit: int = operand(OFFSET, "rows from here on are padding", default=1)
    column_limit: int = operand(OFFSET, "columns from here on are padding", default=1)
    resume: int = operand(FLAG, "start from the partial sums instead of zero", default=0)
    result: Result = operand(choice(Result), "what is written", default=Result.INT8)
    accumulator: int = operand(SUMS, "first row of partial sums", default=0)


@_fields_only
class Weighted(Windowed):
    """Runs on the multiplier array. Channel block b uses parameter row `parameters + b`."""

    weights: int = operand(TILE, "first weight tile", default=0)
    weights_block_stride: int = operand(TILE, "tiles per channel block", default=0)
    weight_zero: int = operand(INT8, "subtracted from every weight", default=0)
    parameters: int = operand(RECORDS, "first parameter row", default=0)


@_fields_only
class Tabled(Instruction):
    """With `looks_up`, each result, which must be one byte, is replaced as `lookup` would replace
    it. That needs the unit `lookup`."""

    looks_up: int = operand(FLAG, "results pass through the table", default=0)
    table: int = operand(ACTIVATION, "address of the table", default=0)


@_fields_only
class Epilogue(Tabled):
    """With `combines`, each int8 result, after any table, becomes the first input of an
    `elementwise` operation, whose result is written in its place. That needs the unit
    `elementwise`. The second input is read beside the window, so it may not touch a bank that the
    window's input does. The fields without a meaning here are those of `elementwise`."""

    combines: int = operand(FLAG, "results are combined with a second input", default=0)
    op: ElementwiseOp = operand(choice(ElementwiseOp), "", default=ElementwiseOp.ADD)
    other: int = operand(ACTIVATION, "", default=0)
    other_y_stride: int = operand(ACTIVATION, "", default=0)
    other_x_stride: int = operand(ACTIVATION, "", default=0)
    other_zero: int = operand(INT8, "", default=0)
    input_multiplier: int = operand(MULTIPLIER, "", default=0)
    input_shift: int = operand(SHIFT, "", default=0)
    other_multiplier: int = operand(MULTIPLIER, "", default=0)
    other_shift: int = operand(SHIFT, "", default=0)
    multiplier: int = operand(MULTIPLIER, "", default=0)
    shift: int = operand(SHIFT, "", default=0)
    final_input_zero: int = operand(INT8, "its `input_zero`", default=0)
    final_rounding: Rounding = operand(choice(Rounding), "its `rounding`", default=Rounding.DOUBLE)
    final_output_zero: int = operand(INT8, "its `output_zero`", default=0)
    final_low: int = operand(INT8, "its `low`", default=0)
    final_high: int = operand(INT8, "its `high`", default=0)


@_fields_only
class Product(Weighted):
    """Each tap is a run of `depth` bytes, and byte k of it is at `column + k`, which is tested
    against `column_limit` byte by byte. One step multiplies `block_in` bytes by tile `weights +
    b * weights_block_stride + ky * weights_ky_stride + kx * weights_kx_stride + k // block_in`."""

    depth: int = operand(CHANNELS, "extent of k", default=1)
    weights_ky_stride: int = operand(TILE, "tiles per ky", default=0)
    weights_kx_stride: int = operand(TILE, "tiles per kx", default=0)
    unsigned: int = operand(FLAG, "the input is uint8, and each byte counts 128 less", default=0)


@instruction("gemm", 6, Engine.COMPUTE)
class Gemm(Epilogue, Product):
    """Matrix product or convolution. On the [systolic array](arrays.md#what-the-compiler-knows), a
    sum over several tiles also overwrites accumulator rows."""


@instruction("sparse_gemm", 17, Engine.COMPUTE)
class SparseGemm(Gemm):
    """A `gemm` on tiles from `load_sparse`. One step takes `2 * block_in` bytes, and so the tile
    moves on with `k // (2 * block_in)`. A value in row i of the tile meets byte
    `4 * (i // 2) + index` of the step."""


@_fields_only
class Sliding(Weighted):
    """Convolves each channel alone; channel c of a tap is c bytes after it. The array keeps the
    latest `kernel_height * kernel_width <= block_in` vectors in a sliding window, where each meets
    a row of tile `weights + b * weights_block_stride`."""

    advance: int = operand(TAPS, "new window columns per result", default=1)


@instruction("depthwise", 7, Engine.COMPUTE)
class Depthwise(Tabled, Sliding):
    """Tap (ky, kx) meets row `kx * kernel_height + ky` of the tile. After the first result of a row
    only the last `advance` columns are read, so either `advance` equals `kernel_width`, or it is
    smaller and `x_stride` equals `advance * kx_stride`."""


@instruction("scan", 14, Engine.COMPUTE)
class Scan(Tabled, Sliding):
    """A depthwise convolution that reads each input once, line by line, and keeps the window's
    earlier lines in the line buffers. Tap (ky, kx) meets row `ky * kernel_width + kx` of the tile.
    `x_stride` equals `advance * kx_stride`, and `y_stride` equals `y_advance * ky_stride`. A line
    has 2 to 32 columns, and the kernel has at most `max(isqrt(block_in - 1), 2)` lines.

    Only the last `first_height` lines and `first_width` columns of the first window are read. Those
    before them are padding, on top of what `top` and `left` say."""

    y_advance: int = operand(TAPS, "new window lines per row of results", default=1)
    first_height: int = operand(TAPS, "lines read for the first row of results", default=1)
    first_width: int = operand(TAPS, "columns read for the first result of a row", default=1)


@instruction("pool", 8, Engine.COMPUTE)
class Pool(Windowed):
    """Sum or maximum of `tap - input_zero` over each channel's window, starting from zero;
    channel c of a tap is c bytes after it. There is no bias."""

    op: PoolOp = operand(choice(PoolOp), "the reduction", default=PoolOp.SUM)
    multiplier: int = operand(MULTIPLIER, "of the rescale", default=1)
    shift: int = operand(SHIFT, "of the rescale", default=0)


@instruction("elementwise", 9, Engine.COMPUTE)
class Elementwise(Requantizing):
    """Combine two tensors, each less its zero point; a stride of 0 broadcasts. Add and subtract
    first shift each side left by 20 bits and rescale it, with double rounding, by its own
    multiplier and shift; those shifts are at least 31. `prelu` passes on a first input from zero
    up. It multiplies any other by the second, and then `other_multiplier` and `other_shift` are
    those of the final rescale. There is no bias. The output may be the first input itself, with
    the same strides."""

    op: ElementwiseOp = operand(choice(ElementwiseOp), "the operation", default=ElementwiseOp.ADD)
    other: int = operand(ACTIVATION, "address of the second input", default=0)
    other_y_stride: int = operand(ACTIVATION, "its step per y", default=0)
    other_x_stride: int = operand(ACTIVATION, "its step per x", default=0)
    other_zero: int = operand(INT8, "subtracted from the second input", default=0)
    input_multiplier: int = operand(MULTIPLIER, "rescales the first input", default=0)
    input_shift: int = operand(SHIFT, "rescales the first input", default=31)
    other_multiplier: int = operand(MULTIPLIER, "rescales the second input", default=0)
    other_shift: int = operand(SHIFT, "rescales the second input", default=31)
    multiplier: int = operand(MULTIPLIER, "of the final rescale", default=1)
    shift: int = operand(SHIFT, "of the final rescale", default=0)
    input_repeats: int = operand(FLAG, "every c reads the first input's channel 0", default=0)
    other_repeats: int = operand(FLAG, "every c reads the second input's channel 0", default=0)


@instruction("lookup", 10, Engine.COMPUTE)
class Lookup(Compute):
    """Any unary int8 function: the result is entry `input + 128` of a 256-byte table, which the
    instruction first copies into every lane."""

    table: int = operand(ACTIVATION, "address of the table", default=0)


@instruction("move", 11, Engine.COMPUTE)
class Move(Compute):
    """Copy bytes. Channel c is `c * input_step` bytes into the input and `c * output_step` bytes
    into the output. Neither step is above 4, and at least one of them is 1."""

    input_step: int = operand(integer(3), "input step per c; 0 repeats one byte", default=1)
    output_step: int = operand(_count(3), "output step per c", default=1)


@instruction("transpose", 12, Engine.COMPUTE)
class Transpose(Compute):
    """Copy bytes, with x and c swapped: result (y, x, c) is the byte at
    `input + y * y_stride + c * x_stride + x`."""


@instruction("alu", 13, Engine.COMPUTE)
class Alu(Tabled):
    """General integer arithmetic. Result (y, x, c) is `rescale(op(a, b)) + zero`. That is exact,
    and then either clamped or cut to the low bits that the output holds.

    An operand in the activation scratchpad is little-endian, at any alignment, and element
    (y, x, c) is at `address + y * y_stride + x * x_stride + c * element bytes`. One in rows is in
    lane `c % lanes` of row `address + y * y_stride + x * x_stride + c // lanes`. If an operand
    repeats, the last term is left out: every channel reads one element, or every block one row.
    The lanes of an output row that hold no result become 0. The output may not overlap an input.

    A fold takes no `b`. It applies `op`, which is `add`, `minimum` or `maximum`, over `depth` terms
    of `a`. By `steps`, term k is `k * k_stride` further on. By `lanes`, term k lies where channel k
    would, and `channels` is 1.

    `gather` takes its index `a` from rows, and holds it between 0 and `depth - 1`. `b` is the
    address of a table of that many elements, which is read one element a cycle."""

    op: AluOp = operand(choice(AluOp), "the operation", default=AluOp.ADD)
    fold: Fold = operand(choice(Fold), "the reduction", default=Fold.NONE)
    height: int = operand(SIDE, "extent of y", default=1)
    width: int = operand(SIDE, "extent of x", default=1)
    channels: int = operand(CHANNELS, "extent of c; the last block may be partial", default=1)
    depth: int = operand(CHANNELS, "terms of a fold, or entries of a table", default=1)
    a_in: Storage = operand(choice(Storage), "anything but `number`", default=Storage.INT8)
    a: int = operand(PLACE, "its address", default=0)
    a_y_stride: int = operand(PLACE, "its step per y", default=0)
    a_x_stride: int = operand(PLACE, "its step per x", default=0)
    k_stride: int = operand(PLACE, "its step per term of a fold by steps", default=0)
    a_repeats: int = operand(FLAG, "it does not move with c", default=0)
    b_in: Storage = operand(choice(Storage), "where b is", default=Storage.NUMBER)
    b: int = operand(INT32, "its address, or the number itself", default=0)
    b_y_stride: int = operand(PLACE, "its step per y", default=0)
    b_x_stride: int = operand(PLACE, "its step per x", default=0)
    b_repeats: int = operand(FLAG, "it does not move with c", default=0)
    output_in: Storage = operand(choice(Storage), "anything but `number`", default=Storage.INT8)
    output: int = operand(PLACE, "its address", default=0)
    output_y_stride: int = operand(PLACE, "its step per y", default=0)
    output_x_stride: int = operand(PLACE, "its step per x", default=0)
    multiplier: int = operand(INT32, "of the rescale", default=1)
    shift: int = operand(SHIFT, "of the rescale", default=0)
    rounding: AluRounding = operand(
        choice(AluRounding), "of the rescale", default=AluRounding.FLOOR
    )
    zero: int = operand(INT17, "added after the rescale", default=0)
    clamps: int = operand(FLAG, "whether `low` and `high` apply", default=0)
    low: int = operand(INT17, "smallest result", default=0)
    high: int = operand(INT17, "largest result; it wins over `low`", default=0)


SPARSE_INSTRUCTIONS = tuple(INSTRUCTIONS.pop(cls.opcode) for cls in (SparseGemm, LoadSparse))
"""Only a design with a sparse array has these, so they are listed apart."""

"""Products, in the shapes that FPGAs build well."""

from amaranth import Cat, Module, Mux, Value, signed

from tilewright.accel.config import Config
from tilewright.hw_rtl.design.signals import add_with_carry, named, registered

PIECE_BITS = 17
"""The unsigned bits that an FPGA's signed 18-bit multiplier takes."""


def wide_product(m: Module, left: Value, right: Value, name: str) -> Value:
    """Of two signed values of up to 35 bits, a cycle later and ready for a register. Its four
    partial products are added one after another, which DSP48s do with their own adders."""
    left_low, right_low = left[:PIECE_BITS], right[:PIECE_BITS]
    left_high, right_high = left.shift_right(PIECE_BITS), right.shift_right(PIECE_BITS)
    low = registered(m, left_low * right_low, f"{name}_low")
    middle = low.shift_right(PIECE_BITS)
    for n, product in enumerate([left_low * right_high, left_high * right_low]):
        middle = named(m, registered(m, product, f"{name}_middle_{n}") + middle, f"{name}_sum")
    high = registered(m, left_high * right_high, f"{name}_high") + middle.shift_right(PIECE_BITS)
    return Cat(low[:PIECE_BITS], middle[:PIECE_BITS], high).as_signed()


def array_product(
    m: Module, config: Config, row: int, column: int, weight: Value, value: Value
) -> Value:
    """That of one of the array's multipliers. The first columns are the ones to go without DSP
    blocks. With the weight first, a DSP48 can also subtract its zero point."""
    if column * config.gemm.block_in + row < config.lut_multipliers:
        return lut_product(m, weight, value)
    return weight * value


def lut_product(m: Module, left: Value, right: Value) -> Value:
    """`left * right` from adders, so that synthesis spends no DSP block on it.

    This is Booth's multiplication: above its lowest bit, each two bits of `left` are a digit from
    -2 to 2. A bit of a digit's multiple of `right`, with its adder, fits one 6-input LUT."""
    shape, digits = (left * right).shape(), len(left) // 2 + (not left.shape().signed)
    width = len(right) + 1 + (not right.shape().signed)
    bits = Cat(0, named(m, left, "left", signed(2 * digits + 1))[1:])
    once = named(m, right, "once", signed(width))
    total = Mux(left[0], once, 0)
    finished, total = [total[0]], total.shift_right(1)
    for digit in range(digits):
        below, low, negative = bits[2 * digit : 2 * digit + 3]
        multiple = Mux(below ^ low, once, Mux(low ^ negative, once.shift_left(1), 0))
        multiple = (multiple[:width] ^ negative.replicate(width)).as_signed()
        total = named(m, add_with_carry(total, multiple, negative), "total", signed(width + 1))
        finished.append(total[:2])
        total = total.shift_right(2)
    return named(m, Cat(*finished, total).as_signed(), "product", shape)

"""The division by a power of two in `accel.fixed_point.rescale`."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.accel.isa import AluRounding
from tilewright.hw_rtl.design.signals import named, pick, registered

PRODUCT_BITS = 64
FIRST_ROUNDING_BITS = 31
"""Double rounding first drops this many bits."""
_STRIDES = (16, 4, 1)
"""Each level shifts by 0 to 3 strides. The longest go first, which leaves the others few bits."""


class RoundingShift(wiring.Component):
    """A cycle later, `floor + up` is the rounded quotient, cut to `floor_bits`. `too_large` says
    that the whole floor does not fit `small_bits`. The last level of the shift is in that cycle.

    Whether a nudge would carry out of the remainder can be read off the bits that are shifted out,
    so there is no wide adder.
    """

    def __init__(self, floor_bits: int, small_bits: int | None = None) -> None:
        self._small_bits = small_bits or floor_bits
        super().__init__(
            {
                "product": In(signed(PRODUCT_BITS)),
                "shift": In(range(PRODUCT_BITS)),
                "rounding": In(range(len(AluRounding))),
                "floor": Out(signed(floor_bits)),
                "up": Out(1),
                "negative": Out(1),
                "too_large": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        negative, is_double = self.product[-1], self.rounding == AluRounding.DOUBLE
        # The first of two roundings lifts a positive remainder to a half if it is all ones from
        # that rounding's bit on. So there the bits that matter are the zeros.
        seeks_zeros = named(m, is_double & ~negative, "seeks_zeros")

        # One more bit, below the quotient, ends up as the half.
        word: Value = Cat(Const(0), self.product, negative.replicate(len(self.floor)))
        unchecked = PRODUCT_BITS
        inexact: list[Value] = []
        too_large: list[Value] = []
        shift, mode = self.shift, self.rounding
        for stride in _STRIDES:
            if stride == _STRIDES[-1]:
                word, shift, mode = _held(m, word=word, shift=shift, mode=mode)
                negative, seeks_zeros = _held(m, negative=negative, seeks_zeros=seeks_zeros)
                inexact = _held(m, inexact=Cat(inexact))
                too_large = _held(m, too_large=Cat(too_large))
            count, offsets = shift[stride.bit_length() - 1 :], range(0, 4 * stride, stride)
            sought = word ^ seeks_zeros.replicate(len(word))
            if stride == _STRIDES[0]:
                lowest = Mux(is_double, 0, word[:FIRST_ROUNDING_BITS])
                sought = Cat(lowest, sought[FIRST_ROUNDING_BITS:])
            sought = named(m, sought[: offsets[-1]], f"sought_{stride}")
            inexact.append(pick([sought[:offset].any() for offset in offsets], count))

            # The later levels shift by less than this stride, which bounds what can still fit.
            fits = self._small_bits + stride - 1
            excess = named(m, word[fits:unchecked] ^ negative.replicate(unchecked - fits), "excess")
            too_large.append(pick([excess[min(at, len(excess)) :].any() for at in offsets], count))
            unchecked, width = fits, len(self.floor) + stride
            choices = [word[offset : offset + width] for offset in offsets]
            word = named(m, pick(choices, count), f"shifted_{stride}")

        half, floor, sticky = word[0], word[1:], named(m, Cat(inexact).any(), "sticky")
        with m.Switch(mode):
            with m.Case(AluRounding.DOUBLE):
                twice = Mux(negative, half & sticky, half | ~sticky)
                m.d.comb += self.up.eq(Mux(shift > FIRST_ROUNDING_BITS, twice, half))
            with m.Case(AluRounding.AWAY):
                m.d.comb += self.up.eq(half & (sticky | ~negative))
            with m.Case(AluRounding.EVEN):
                m.d.comb += self.up.eq(half & (sticky | floor[0]))
            with m.Default():
                m.d.comb += self.up.eq(half & (mode == AluRounding.UP))
        m.d.comb += [
            self.floor.eq(floor),
            self.negative.eq(negative),
            self.too_large.eq(Cat(too_large).any()),
        ]
        return m


def _held(m: Module, **values: Value) -> list[Value]:
    return [registered(m, value, f"held_{name}") for name, value in values.items()]

"""Elements of any dtype as keys: signed integers of as many bits, rising in the wanted order."""

from typing import NamedTuple

import numpy as np

from tilewright.compiler.host.codegen.builder import Value, bit_width


class Order(NamedTuple):
    dtype: str
    descending: bool

    @property
    def bits(self) -> int:
        return bit_width(self.dtype)

    @property
    def key_dtype(self) -> str:
        return f"int{self.bits}"

    @property
    def shared_keys(self) -> tuple[int, ...]:
        """Those that stand for several elements: both zeros, and every NaN."""
        keys = (0, self._largest) if "float" in self.dtype else ()
        return tuple(~key if self.descending else key for key in keys)

    def key(self, element: Value) -> Value:
        key = element.reinterpret(self.key_dtype)
        if "float" in self.dtype:
            # A float is a sign and a magnitude, so negating the magnitude also joins the two zeros.
            magnitude = key & self._largest
            signed = (key < 0).select(key.like(0) - magnitude, magnitude)
            infinity = np.array(np.inf, self.dtype).view(self.key_dtype).item()
            key = (magnitude <= infinity).select(signed, self._largest)
        elif self.dtype == "uint8":
            key = key ^ self.sign_bit
        return key ^ -1 if self.descending else key

    def element(self, key: Value) -> Value:
        """One that has this key."""
        key = key ^ -1 if self.descending else key
        if "float" in self.dtype:
            key = (key < 0).select(key.like(self.sign_bit) - key, key)
        elif self.dtype == "uint8":
            key = key ^ self.sign_bit
        return key.reinterpret(self.dtype)

    @property
    def sign_bit(self) -> int:
        return -(1 << self.bits - 1)

    @property
    def _largest(self) -> int:
        return ~self.sign_bit

"""What the code of an algorithm works with: its function, its arguments and scratch memory."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.compiler.host.codegen.builder import Function, Value, bit_width
from tilewright.compiler.host.codegen.functions import cast


@dataclass(frozen=True)
class Array:
    """Elements in memory, `stride` apart. Indexing emits a load or a store, which converts."""

    start: Value
    dtype: str
    stride: int = 1

    def after(self, count: Value | int, stride: int = 1) -> "Array":
        """Without its first `count` elements, and then with every `stride`-th one."""
        return Array(self._address(count), self.dtype, self.stride * stride)

    def vector(self, index: Value | int, lanes: int) -> Value:
        """An element and its neighbours in memory."""
        return self.start.function.load(self._address(index), self.dtype, lanes)

    def __getitem__(self, index: Value | int) -> Value:
        return self.vector(index, 1)

    def __setitem__(self, index: Value | int, value: Value) -> None:
        self.start.function.store(self._address(index), cast(value, self.dtype))

    def _address(self, index: Value | int) -> Value:
        return self.start.function.offset(self.start, self.dtype, index * self.stride)


class Frame(NamedTuple):
    function: Function
    arguments: tuple[Array, ...]
    """The inputs, then the output."""
    lanes: int
    take_bytes: Callable[[int], Value]

    def scratch(self, dtype: str, count: int) -> Array:
        """An array of its own in the workspace, which may start as anything."""
        return Array(self.take_bytes(count * bit_width(dtype) // 8), dtype)

"""Matrix products with a tile of the output in vector registers, in float32 and in exact integers.

    c[m, n] = sum over r and k of a[m, r, k] * b[r, k, n]

`a` is read where it lies, at any strides; for a convolution, `r` is the row of the window and `k`
runs along it. `b` is packed. Integer operands are int16, which holds an int8 less any zero point.
x86's byte product, `pmaddubsw`, is no use here: it saturates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tilewright.compiler.host.codegen.builder import Value
from tilewright.compiler.host.codegen.functions import cast
from tilewright.compiler.host.codegen.implementations import Generated, Tile
from tilewright.compiler.host.cpu import Cpu
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Expr
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.intrinsic import Flexible, Intrinsic, Operand

_MAX_ROWS = 16
_MAX_VECTORS = 4
_MAX_TERMS = 1 << 20

_PAIR_PRODUCTS = {
    "avx512bw": (16, "llvm.x86.avx512.pmaddw.d.512"),
    "avx2": (8, "llvm.x86.avx2.pmadd.wd"),
    "sse2": (4, "llvm.x86.sse2.pmadd.wd"),
}


@dataclass(frozen=True)
class _MicroKernel:
    label: str
    operand_dtype: str
    sum_dtype: str
    lanes: int
    multiply_add: Callable[[Value, Value, Value], Value]
    terms_per_lane: int = 1
    """Neighbouring terms of the sum that one instruction multiplies and adds within a lane."""

    def intrinsic(self, rows: int, columns: int) -> Intrinsic:
        group = self.terms_per_lane
        a = te.placeholder((rows, _MAX_TERMS, _MAX_TERMS), self.operand_dtype, "a")
        b = te.placeholder((_MAX_TERMS, _MAX_TERMS // group, columns, group), a.dtype, "b")
        r, k = te.reduce_axis(_MAX_TERMS, "r"), te.reduce_axis(_MAX_TERMS, "k")

        def element(m: Var, n: Var) -> Expr:
            left, right = a[m, r, k], b[r, k // group, n, k % group]
            return te.sum(left.astype(self.sum_dtype) * right.astype(self.sum_dtype), (r, k))

        return Intrinsic(
            f"gemm_{self.label}_{rows}x{columns}",
            te.compute((rows, columns), element, "c"),
            Generated(self.emit),
            operands={"b": Operand(strides=(None, None, group, 1), packed=True)},
            flexible={"m": Flexible(), "n": Flexible(self.lanes), "r": Flexible(), "k": Flexible()},
        )

    def emit(self, tile: Tile) -> None:
        function, group = tile.function, self.terms_per_lane
        rows, columns, runs, depth = (tile.extents[axis] for axis in "mnrk")
        widths = {n: min(self.lanes, columns - n) for n in range(0, columns, self.lanes)}
        zero = function.constant(0, self.sum_dtype).broadcast(self.lanes)
        # LLVM turns these into registers.
        sums = {
            (m, n): function.stack_array(self.sum_dtype, self.lanes, 64)
            for m in range(rows)
            for n in widths
        }

        def address(name: str, *indices: Value | int) -> Value:
            pointer, dtype = (
                tile.pointers[name],
                self.sum_dtype if name == "c" else self.operand_dtype,
            )
            steps = zip(indices, tile.strides[name], strict=False)
            for index, stride in sorted(steps, key=lambda step: isinstance(step[0], int)):
                pointer = function.offset(pointer, dtype, index * stride)
            return pointer

        def step(r: Value, k: Value | int, terms: int) -> None:
            right = {
                n: _resized(
                    function.load(address("b", r, k, n), self.operand_dtype, width * group),
                    self.lanes * group,
                )
                for n, width in widths.items()
            }
            for m in range(rows):
                left = function.load(address("a", m, r, k * group), self.operand_dtype, terms)
                # Half a pair is padded with zero, which cancels whatever `b` holds there.
                left = _resized(left, group)
                for n in widths:
                    total = function.load(sums[m, n], self.sum_dtype, self.lanes)
                    function.store(sums[m, n], self.multiply_add(total, left, right[n]))

        for cell in sums.values():
            function.store(cell, zero)
        if tile.accumulate is not None:
            with function.when(tile.accumulate):
                for (m, n), cell in sums.items():
                    earlier = function.load(address("c", m, n), self.sum_dtype, widths[n])
                    function.store(cell, _resized(earlier, self.lanes))
        with function.loop(0, runs) as r:
            if depth >= group:
                with function.loop(0, depth // group) as k:
                    step(r, k, group)
            if depth % group:
                step(r, depth // group, depth % group)
        for (m, n), cell in sums.items():
            total = function.load(cell, self.sum_dtype, self.lanes)
            function.store(address("c", m, n), _resized(total, widths[n]))


def _resized(value: Value, lanes: int) -> Value:
    """The first lanes of a value, with zeros after its last."""
    if lanes == value.lanes:
        return value
    if lanes == 1:
        return value.function.assign(f"extractelement {value}, i32 0", value.dtype)
    value_lanes, vector = value.lanes, value.broadcast(max(value.lanes, 2))
    picks = [lane if lane < value_lanes else vector.lanes for lane in range(lanes)]
    return vector.shuffle(value.like(0).broadcast(vector.lanes), picks)


def _fused_multiply_add(total: Value, left: Value, right: Value) -> Value:
    return left.intrinsic("fmuladd", right, total)


def _widening_multiply_add(total: Value, left: Value, right: Value) -> Value:
    return total + cast(left.broadcast(right.lanes), "int32") * cast(right, "int32")


def _pair_multiply_add(instruction: str) -> Callable[[Value, Value, Value], Value]:
    def multiply_add(total: Value, pair: Value, right: Value) -> Value:
        pairs = pair.reinterpret("int32").broadcast(total.lanes).reinterpret("int16")
        product = f"call {total.type} @{instruction}({pairs}, {right})"
        return total + total.function.assign(product, "int32", total.lanes)

    return multiply_add


@cache
def cpu_intrinsics(cpu: Cpu | None = None) -> tuple[Intrinsic, ...]:
    """The micro-kernels for a processor, by default this machine's, in each shape of tile that
    fills its registers."""
    cpu = cpu or Cpu.native()
    lanes = cpu.vector_lanes
    floats = _MicroKernel("float32", "float32", "float32", lanes, _fused_multiply_add)
    integers = _MicroKernel("int16", "int16", "int32", lanes, _widening_multiply_add)
    for feature, (pair_lanes, instruction) in reversed(_PAIR_PRODUCTS.items()):
        if feature in cpu.features:
            multiply_add = _pair_multiply_add(instruction)
            integers = _MicroKernel("int16_pairs", "int16", "int32", pair_lanes, multiply_add, 2)
    # Beside the tile, registers hold a row of `b`, an element of `a` and, for integers, a product.
    return tuple(
        kernel.intrinsic(
            min((cpu.vector_registers - vectors - spare) // vectors, _MAX_ROWS),
            vectors * kernel.lanes,
        )
        for kernel, spare in ((floats, 1), (integers, 2))
        for vectors in range(1, _MAX_VECTORS + 1)
    )

"""Taking the nests that prepare operands out of an accelerator kernel."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tilewright.accel.errors import TilewrightError
from tilewright.accel.sparse_weights import SPARSE_SCOPE, ZERO_SCALAR
from tilewright.compiler.accelerator.codegen.calls import accelerator_calls
from tilewright.compiler.loops.expr import GLOBAL, Buffer, Const, walk
from tilewright.compiler.loops.intrinsic import IMMEDIATE
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.parts import constant_nests, nests_of, part_of
from tilewright.compiler.loops.stmt import Allocate, For, Stmt, blocks, statements
from tilewright.compiler.schedule.regions import PackedBuffer


@dataclass(frozen=True, eq=False)
class PackedKernel(Kernel):
    """One whose constants are packed before it runs."""

    contents: Mapping[Buffer, Hashable] = field(default_factory=dict)
    """A key for each packed constant. Equal keys mean equal bytes, as in the steps of a loop."""
    sparse: Mapping[Buffer, int] = field(default_factory=dict)
    """The zero point of each packed constant that DRAM holds as sparse tiles."""


class Separated(NamedTuple):
    at_compile_time: Kernel
    """Packs constants. Like the next, it may be empty."""
    on_host: Kernel
    """Packs what is only known as the program runs."""
    on_accelerator: PackedKernel
    """Takes as inputs all the buffers that it reads from DRAM, and those that are resident."""


def separate_packing(kernel: Kernel) -> Separated:
    """The outermost nests that call no intrinsic come out."""
    plain = [nest for nest in nests_of(kernel) if not accelerator_calls([nest])]
    constant = constant_nests(kernel)
    varying = [nest for nest in plain if nest not in constant]
    body = tuple(
        stmt
        for stmt in kernel.body
        if stmt not in plain and not (isinstance(stmt, Allocate) and stmt.buffer.scope == GLOBAL)
    )
    packing, inputs = part_of(kernel, constant), _addressed(body, kernel)
    sparse = _sparse_constants(body, packing)
    contents = {b: (key, sparse.get(b)) for b, key in _content_keys(packing).items()}
    return Separated(
        packing,
        replace(part_of(kernel, varying), name=f"{kernel.name}_pack"),
        PackedKernel(kernel.name, inputs, kernel.outputs, body, contents=contents, sparse=sparse),
    )


def _content_keys(packing: Kernel) -> dict[Buffer, Hashable]:
    """Layers that share a schedule share its packed buffers, and differ only in the arrays and the
    numbers that fill those."""
    arrays = tuple(id(buffer.data) for buffer in packing.inputs)
    nodes = (node for block in blocks(packing.body) for node in walk(block.value))
    numbers = tuple(node.value for node in nodes if isinstance(node, Const))
    return {buffer: (buffer, arrays, numbers) for buffer in packing.outputs}


def _sparse_constants(body: tuple[Stmt, ...], packing: Kernel) -> dict[Buffer, int]:
    """What is copied to the sparse scope, with the zero point that its readers give it."""
    copies = {b.buffer: b.inputs[0] for b in blocks(body) if b.buffer.scope == SPARSE_SCOPE}
    if not copies:
        return {}
    for source in copies.values():
        is_constant = source.data is not None or source in packing.outputs
        if not (is_constant and isinstance(source, PackedBuffer)):
            raise TilewrightError(
                f"'{source.name}' is cached in the scope '{SPARSE_SCOPE}', which takes only "
                "constants that `pack` has laid out"
            )
    zeros = dict.fromkeys(copies.values(), 0)
    for call in (stmt.call for stmt, _ in statements(body) if isinstance(stmt, For) and stmt.call):
        for operand in call.operands.values():
            if operand.buffer in copies and ZERO_SCALAR in call.scalars:
                zeros[copies[operand.buffer]] = int(call.scalars[ZERO_SCALAR])
    return zeros


def _addressed(body: tuple[Stmt, ...], kernel: Kernel) -> tuple[Buffer, ...]:
    """The buffers that calls need an address for and the body does not allocate."""
    allocated = {stmt.buffer for stmt, _ in statements(body) if isinstance(stmt, Allocate)}
    found: dict[Buffer, None] = {}
    for stmt, _ in statements(body):
        if isinstance(stmt, For) and stmt.call:
            intrinsic = stmt.call.intrinsic
            for tensor in intrinsic.tensors:
                if intrinsic.operand(tensor).scope != IMMEDIATE:
                    found[stmt.call.operands[tensor.name].buffer] = None
    return tuple(b for b in found if b not in allocated and b not in kernel.outputs)

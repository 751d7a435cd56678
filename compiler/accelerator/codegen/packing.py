"""Taking the nests that prepare operands out of an accelerator kernel."""

from dataclasses import replace

from tilewright.compiler.loops.evaluate import Arrays, run_statements
from tilewright.compiler.loops.expr import GLOBAL, Buffer
from tilewright.compiler.loops.stmt import Allocate, For, Kernel, Stmt, blocks, statements
from tilewright.compiler.tensorize.intrinsic import IMMEDIATE


def separate_packing(kernel: Kernel) -> tuple[Kernel | None, Kernel, Arrays]:
    """What the host must do first, what is left for the accelerator, and that one's constants.

    The outermost nests that call no intrinsic come out. Those that read only constants are run
    here. The accelerator's kernel takes as arguments all the DRAM buffers that it still touches.
    """
    plain = [s for s in kernel.body if not isinstance(s, Allocate) and not _calls_intrinsics(s)]
    plain = [stmt for stmt in plain if not any(b.buffer in kernel.outputs for b in blocks([stmt]))]
    varying = {buffer for buffer in kernel.inputs if buffer.data is None}
    for block in blocks(kernel.body):
        if not varying.isdisjoint(block.inputs):
            varying.add(block.buffer)
    at_run_time = [s for s in plain if any(block.buffer in varying for block in blocks([s]))]
    constants: Arrays = {}
    run_statements((stmt for stmt in plain if stmt not in at_run_time), constants)

    prepared = tuple(dict.fromkeys(block.buffer for block in blocks(at_run_time)))
    sources = dict.fromkeys(b for block in blocks(at_run_time) for b in block.inputs)
    host_inputs = tuple(b for b in sources if b in kernel.inputs or b in constants)
    on_host = Kernel(f"{kernel.name}_pack", host_inputs, prepared, tuple(at_run_time))

    body = tuple(
        stmt
        for stmt in kernel.body
        if stmt not in plain and not (isinstance(stmt, Allocate) and stmt.buffer.scope == GLOBAL)
    )
    inputs = _addressed(body, kernel)
    constants |= {b: b.data for b in inputs if b.data is not None and b not in kernel.inputs}
    return on_host if prepared else None, replace(kernel, inputs=inputs, body=body), constants


def _calls_intrinsics(stmt: Stmt) -> bool:
    return any(isinstance(inner, For) and inner.call for inner, _ in statements([stmt]))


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

"""One block in place of two, for the pairs that an intrinsic of the array might compute: a sum and
the elementwise work after it, or the shift from uint8 to int8 and the sum after that."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tilewright.compiler.loops.evaluate import Arrays, run_statements
from tilewright.compiler.loops.expr import (
    Buffer,
    Call,
    Cast,
    Const,
    Expr,
    Guarded,
    Load,
    reads,
    rewrite,
    variables,
)
from tilewright.compiler.loops.index import IndexLike, Var, as_index
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, blocks, nest, perfect_nest

_UNSIGNED_OFFSET = 128


def inlined(producer: Kernel, consumer: Kernel, passed: int) -> Kernel | None:
    """Each is one plain nest, and the consumer's input number `passed` is the producer's result.
    The kernel takes the producer's inputs, and then the consumer's others."""
    (first,), (second,) = blocks(producer.body), blocks(consumer.body)
    if first.reduction and not second.reduction:
        return _with_epilogue(producer, consumer, consumer.inputs[passed])
    if second.reduction and _only_recenters(producer):
        return _reading_unsigned(producer, consumer, consumer.inputs[passed])
    return None


def _with_epilogue(producer: Kernel, consumer: Kernel, passed: Buffer) -> Kernel | None:
    (first,), (second,) = blocks(producer.body), blocks(consumer.body)
    if passed.shape != second.buffer.shape:
        return None
    # The producer may see its result in another shape, and the other inputs then follow it.
    reshaped: dict[Buffer, Buffer] = {}
    loads: dict[Expr, Expr] = {}
    for load in (read for read in reads(second.value) if isinstance(read, Load)):
        buffer = load.buffer
        is_in_step = load.indices == second.indices and buffer.shape == passed.shape
        if buffer is passed and is_in_step:
            loads[load] = first.value
        elif buffer is not passed and first.buffer.shape == passed.shape:
            loads[load] = _in_loops_of(first, second, load)
        elif is_in_step and buffer.strides is None:
            new = reshaped.setdefault(buffer, _reshaped(buffer, first.buffer.shape))
            loads[load] = Load(new, first.indices)
        else:
            return None
    output = _reshaped(second.buffer, first.buffer.shape)
    value = rewrite(second.value, lambda node: loads.get(node, node))
    others = (reshaped.get(buffer, buffer) for buffer in consumer.inputs if buffer is not passed)
    block = Block(first.name, output, first.indices, value)
    return _kernel(f"{producer.name}_{consumer.name}", (*producer.inputs, *others), producer, block)


def _in_loops_of(first: Block, second: Block, load: Load) -> Load:
    pairs = zip(second.indices, first.indices, strict=True)
    loops: dict[Var, IndexLike] = {var: new for old, new in pairs if (var := old.as_var())}
    return Load(load.buffer, tuple(index.substitute(loops) for index in load.indices))


def _reshaped(buffer: Buffer, shape: tuple[int, ...]) -> Buffer:
    data = None if buffer.data is None else buffer.data.reshape(shape)
    return Buffer(buffer.name, shape, buffer.dtype, data=data)


def _only_recenters(kernel: Kernel) -> bool:
    """Whether each int8 result is the uint8 in its place, less 128."""
    (block,) = blocks(kernel.body)
    if [buffer.dtype for buffer in (*kernel.inputs, block.buffer)] != ["uint8", "int8"]:
        return False
    (source,), found = kernel.inputs, reads(block.value)
    if source.shape != block.buffer.shape or source.strides is not None or block.reduction:
        return False
    if not all(isinstance(read, Load) and read.indices == block.indices for read in found):
        return False
    every_byte, loop = np.arange(256, dtype=np.uint8), Var("byte", 256)
    given, result = (
        Buffer("given", (256,), "uint8", data=every_byte),
        Buffer("result", (256,), "int8"),
    )
    value = rewrite(
        block.value, lambda node: Load(given, (as_index(loop),)) if node in found else node
    )
    if variables(value) != {loop}:
        return False
    arrays: Arrays = {}
    run_statements([nest([loop], Block("result", result, (as_index(loop),), value))], arrays)
    return np.array_equal(arrays[result], every_byte.astype(int) - _UNSIGNED_OFFSET)


def _reading_unsigned(producer: Kernel, consumer: Kernel, passed: Buffer) -> Kernel | None:
    """Wherever the consumer takes a zero point from the passed value, it takes 128 more."""
    (second,), source = blocks(consumer.body), _reshaped(producer.inputs[0], passed.shape)

    def unsigned(tap: Expr) -> Expr | None:
        match tap:
            case Load() if tap.buffer is passed:
                return Load(source, tap.indices)
            case Guarded(guards, Load() as load, Const() as fill) if load.buffer is passed:
                moved = Const(fill.value + _UNSIGNED_OFFSET, "uint8")
                return Guarded(guards, Load(source, load.indices), moved, "uint8")
        return None

    def rule(node: Expr) -> Expr:
        match node:
            case Call("subtract", (Cast() as cast, Const() as zero), "int32"):
                if tap := unsigned(cast.value):
                    moved = Const(zero.value + _UNSIGNED_OFFSET, "int32")
                    return replace(node, arguments=(tap.astype("int32"), moved))
        return node

    block = replace(second, value=rewrite(second.value, rule))
    if passed in block.inputs:
        return None
    others = (buffer for buffer in consumer.inputs if buffer is not passed)
    return _kernel(f"{producer.name}_{consumer.name}", (source, *others), consumer, block)


def _kernel(name: str, inputs: tuple[Buffer, ...], like: Kernel, block: Block) -> Kernel:
    """In the loops of `like`."""
    loops = [loop.var for loop in perfect_nest(like.body[0])[0]]
    return Kernel(name, inputs, (block.buffer,), (nest(loops, block),))

"""Code for tensorized loops."""

import hashlib
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.host.codegen.builder import INDEX, POINTER, Function, Value
from tilewright.compiler.host.codegen.implementations import (
    ExternalCall,
    Generated,
    LlvmCode,
    Routines,
    Tile,
)
from tilewright.compiler.host.codegen.scope import Scope, stored_dtype
from tilewright.compiler.loops.expr import Scalar, walk
from tilewright.compiler.loops.index import Guard, linear, needed
from tilewright.compiler.loops.intrinsic import Choice, IntrinsicCall
from tilewright.compiler.loops.lower_reductions import in_place, lower_reductions
from tilewright.compiler.loops.stmt import For, Stmt, perfect_nest

EmitBody = Callable[[Sequence[Stmt], Scope], None]


def emit_call(loop: For, scope: Scope, emit_body: EmitBody) -> None:
    """A tile that the intrinsic cannot take runs as the plain nest that it stands for."""
    call, (loops, block) = loop.call, perfect_nest(loop)
    assert call is not None and block is not None
    intrinsic, function = call.intrinsic, scope.function
    implementation = intrinsic.implementation
    if not isinstance(implementation, Routines | Generated):
        raise TilewrightError(f"{intrinsic.name} has no implementation for the host")
    if call.outer_reduction and block.value is not block.reduction:
        raise TilewrightError(
            f"{intrinsic.name} has an epilogue, so loop '{call.outer_reduction[0]}' of its "
            "reduction cannot stay outside the call"
        )
    later = None
    if block.resumes:
        later = function.constant(1, "bool")
    elif call.outer_reduction:
        later = scope.index(linear((var, 1) for var in call.outer_reduction)).differs(0)

    def reset_if_first() -> None:
        with function.when(None if later is None else later ^ 1):
            emit_body([in_place(loops, block)[0]], scope)

    def plain() -> None:
        if later is None:
            emit_body(lower_reductions([replace(loop, call=None)]), scope)
        else:
            reset_if_first()
            emit_body([in_place(loops, block)[1]], scope)

    pointers = {
        name: function.offset(
            scope.storage(operand.buffer).pointer,
            stored_dtype(operand.buffer.dtype),
            scope.index(operand.offset),
        )
        for name, operand in call.operands.items()
    }
    extents, whole = _shape(call, scope)
    strides = {name: operand.strides for name, operand in call.operands.items()}
    tile = Tile(function, pointers, strides, extents, call.scalars, later)

    def tensorized() -> None:
        if isinstance(implementation, Generated):
            _call_generated(implementation, tile)
        else:
            _call_routines(call, implementation, tile, reset_if_first)

    conditions = [c for c in (scope.conditions(whole)[0], *_aligned(call, tile)) if c is not None]
    if conditions:
        function.branch(reduce(operator.and_, conditions), tensorized, plain)
    else:
        tensorized()


def _shape(call: IntrinsicCall, scope: Scope) -> tuple[dict[str, int], list[Guard]]:
    """The extents of the call, and what must hold for all of those iterations to be real."""
    extents = dict(call.extents)
    for axis, step, guard in call.tails:
        start = guard.position.substitute(scope.rewritten)
        if axis in call.intrinsic.flexible and axis and not start.terms:
            extents[axis] = max(1, min(extents[axis], -((start.constant - guard.limit) // step)))
    whole = []
    for axis, step, guard in call.tails:
        reach = step * (extents[axis] - 1) if axis else 0
        whole += [guard, Guard(guard.position + reach, guard.limit)]
    if any(any(operand.padding) for operand in call.operands.values()):
        raise TilewrightError(
            f"{call.intrinsic.name} reads padding, which host intrinsics cannot; use cache_operand"
        )
    return extents, [*needed(whole)]


def _aligned(call: IntrinsicCall, tile: Tile) -> list[Value]:
    """Tensorize has checked the offsets, but the caller's arrays may start anywhere."""
    return [
        (tile.pointers[tensor.name].convert("ptrtoint", INDEX) & (alignment - 1)).equals(0)
        for tensor in call.intrinsic.tensors
        if (alignment := call.intrinsic.operand(tensor).alignment_bytes) > tensor.item_bytes
    ]


def _call_generated(generated: Generated, tile: Tile) -> None:
    """Calls of one shape share a function, since most of a model's compile time goes to them."""
    imports, accumulates = tile.function.imports, tile.accumulate is not None
    shape = generated, repr((tile.strides, tile.extents, tile.scalars, accumulates))
    if shape not in imports.generated:
        callee = Function(imports)
        pointers = {name: callee.fresh(POINTER) for name in tile.pointers}
        flag = callee.fresh("bool")
        accumulate = flag if accumulates else None
        generated.emit(tile._replace(function=callee, pointers=pointers, accumulate=accumulate))
        callee.emit("ret void")
        parameters = ", ".join(map(str, (*pointers.values(), flag)))
        text = callee.text(f"({parameters}) noinline nounwind")
        symbol = f"@tile_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        imports.declarations[symbol] = f"define internal void {symbol}{text}"
        imports.generated[shape] = symbol
    arguments = *tile.pointers.values(), tile.accumulate or tile.function.constant(0, "bool")
    tile.function.emit(f"call void {imports.generated[shape]}({', '.join(map(str, arguments))})")


def _call_routines(
    call: IntrinsicCall, routines: Routines, tile: Tile, reset_if_first: Callable[[], None]
) -> None:
    function, arguments = tile.function, _arguments(call, tile)

    def invoke(symbol: str | None, form: str) -> None:
        if symbol is None:
            raise TilewrightError(f"{call.intrinsic.name} needs its '{form}' form in this schedule")
        function.call(symbol, arguments)
        if isinstance(routines, LlvmCode):
            function.imports.sources[routines.source] = None
        elif isinstance(routines, ExternalCall) and routines.library:
            function.imports.libraries[symbol] = os.fspath(routines.library)

    def start() -> None:
        if routines.body or not routines.update:
            return invoke(routines.body, "body")
        if routines.reset:
            invoke(routines.reset, "reset")
        else:
            reset_if_first()
        return invoke(routines.update, "update")

    if tile.accumulate is None:
        start()
    else:
        function.branch(tile.accumulate, lambda: invoke(routines.update, "update"), start)


def _arguments(call: IntrinsicCall, tile: Tile) -> list[Value]:
    intrinsic, constant = call.intrinsic, tile.function.constant
    strides = [
        stride
        for tensor in intrinsic.tensors
        for stride, fixed in zip(tile.strides[tensor.name], intrinsic.strides(tensor), strict=True)
        if fixed is None
    ]
    extents = [
        tile.extents[axis.name] for axis in intrinsic.axes if axis.name in intrinsic.flexible
    ]
    scalars = {
        node.name: node.dtype if isinstance(node, Scalar) else INDEX
        for node in walk(intrinsic.body)
        if isinstance(node, Scalar | Choice)
    }
    return [
        *(tile.pointers[tensor.name] for tensor in intrinsic.tensors),
        *(constant(number, INDEX) for number in (*strides, *extents)),
        *(constant(tile.scalars[name], dtype) for name, dtype in scalars.items()),
    ]

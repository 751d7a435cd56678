"""An object's own `memcpy`, `memmove` and `memset`, which make only aligned accesses.

LLVM turns copies and loops into calls of these. AArch64's C libraries make unaligned accesses in
theirs, which fault in Device memory: an uncached mapping, or any memory while the MMU is off.
The accesses here are volatile, so that LLVM does not turn these loops into calls too.
"""

from tilewright.compiler.host.codegen.builder import (
    INDEX,
    POINTER,
    Function,
    Imports,
    Value,
    type_text,
)

_WORD_BYTES = 8
_KEEP = (
    "@llvm.compiler.used = appending global [3 x ptr] [ptr @memcpy, ptr @memmove, ptr @memset], "
    'section "llvm.metadata"'
)


def memory_functions() -> str:
    return "\n".join([_memcpy(), _memmove(), _memset(), _KEEP])


def _memcpy() -> str:
    function = Function(Imports())
    target, source, size = function.fresh(POINTER), function.fresh(POINTER), function.fresh(INDEX)
    in_words = _bytes_in_words(_number(target) | _number(source), size)
    with function.counting(in_words, step=_WORD_BYTES) as offset:
        _store(target, offset, _load(source, offset, "int64"))
    with function.counting(size - in_words) as offset:
        _store(target, in_words + offset, _load(source, in_words + offset, "int8"))
    function.emit(f"ret {target}")
    return function.text(f"define ptr @memcpy({target}, {source}, {size}) nounwind")


def _memmove() -> str:
    function = Function(Imports())
    target, source, size = function.fresh(POINTER), function.fresh(POINTER), function.fresh(INDEX)
    goes_backwards = source < target
    with function.counting(size) as count:
        offset = goes_backwards.select(size - count - 1, count)
        _store(target, offset, _load(source, offset, "int8"))
    function.emit(f"ret {target}")
    return function.text(f"define ptr @memmove({target}, {source}, {size}) nounwind")


def _memset() -> str:
    function = Function(Imports())
    target, value, size = function.fresh(POINTER), function.fresh("int32"), function.fresh(INDEX)
    byte, in_words = value.convert("trunc", "int8"), _bytes_in_words(_number(target), size)
    word = byte.broadcast(_WORD_BYTES).reinterpret("int64")
    with function.counting(in_words, step=_WORD_BYTES) as offset:
        _store(target, offset, word)
    with function.counting(size - in_words) as offset:
        _store(target, in_words + offset, byte)
    function.emit(f"ret {target}")
    return function.text(f"define ptr @memset({target}, {value}, {size}) nounwind")


def _bytes_in_words(address: Value, size: Value) -> Value:
    return (address & _WORD_BYTES - 1).equals(0).select(size & -_WORD_BYTES, 0)


def _number(pointer: Value) -> Value:
    return pointer.convert("ptrtoint", INDEX)


def _load(pointer: Value, offset: Value, dtype: str) -> Value:
    address = pointer.function.offset(pointer, "int8", offset)
    return pointer.function.assign(f"load volatile {type_text(dtype)}, {address}", dtype)


def _store(pointer: Value, offset: Value, value: Value) -> None:
    address = pointer.function.offset(pointer, "int8", offset)
    pointer.function.emit(f"store volatile {value}, {address}")

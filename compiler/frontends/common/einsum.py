"""Einstein summation of one or two operands, as transposes, sums and one matmul."""

import math
from collections.abc import Sequence

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.graph.ir import Value


def einsum(emit: Emitter, equation: str, operands: Sequence[Value]) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise TilewrightError(f"'{equation}' does not describe {len(operands)} operands")
    # Digits stand for the axes under an ellipsis, counted from the last.
    hidden = [
        len(v.shape) - len(t.replace("...", "")) for t, v in zip(terms, operands, strict=True)
    ]
    digits = "9876543210"[10 - max(hidden) :]
    terms = [
        t.replace("...", digits[len(digits) - n :]) for t, n in zip(terms, hidden, strict=True)
    ]
    if any(len(set(term)) < len(term) for term in terms):
        raise TilewrightError(f"'{equation}' takes a diagonal, which is not supported")
    once = "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = right.replace("...", digits) if arrow else digits + once

    def arranged(value: Value, axes: str, wanted: str) -> Value:
        value = emit.reduce("sum", value, [i for i, c in enumerate(axes) if c not in wanted])
        kept = [c for c in axes if c in wanted]
        return emit.transpose(value, [kept.index(c) for c in wanted])

    total, axes = operands[0], terms[0]
    for index, (operand, term) in enumerate(zip(operands[1:], terms[1:], strict=True)):
        later = result + "".join(terms[index + 2 :])
        batch = "".join(c for c in axes if c in term and c in later)
        summed = "".join(c for c in axes if c in term and c not in later)
        own = [
            "".join(c for c in a if c not in b and c in later)
            for a, b in ((axes, term), (term, axes))
        ]
        matrices, extents = [], list[int]()
        for value, names, free in (total, axes, own[0]), (operand, term, own[1]):
            value = arranged(value, names, batch + free + summed)
            extents += value.shape[len(batch) : len(batch + free)]
            depth = math.prod(value.shape[len(batch + free) :])
            matrices.append(emit.reshape(value, (*value.shape[: len(batch)], -1, depth)))
        product = emit.linear(*matrices)
        total, axes = emit.reshape(product, (*product.shape[:-2], *extents)), batch + "".join(own)
    return arranged(total, axes, result)

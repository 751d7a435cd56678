"""How much work a kernel is, for estimates of host time."""

from collections.abc import Sequence
from functools import cache

from tilewright.compiler.loops.expr import (
    Call,
    Cast,
    Expr,
    Gather,
    Guarded,
    Load,
    own_variables,
    walk,
)
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, statements
from tilewright.compiler.schedule.accesses import iterations

# Roughly the instructions of the functions that no processor has as one.
_OPERATIONS = {"exp": 16, "log": 20, "tanh": 30, "erf": 36, "sin": 30, "cos": 30, "power": 50}
_RESCALE_OPERATIONS = 5


def operation_count(kernel: Kernel) -> int:
    """Scalar loads, stores and arithmetic operations in one call; loop overhead is left out."""
    total = 0
    for block, around in statements(kernel.body):
        if isinstance(block, Block):
            loops = [loop.var for loop in around]
            fold = block.reduction
            per_term = set(walk(fold.term)) if fold else set()
            spatial = [loop for loop in loops if not fold or loop not in fold.axes]
            per_result = set(walk(block.value)) - per_term
            total += _operations(per_result, spatial) + iterations(spatial)  # and the stores
            if fold:
                total += _operations(per_term, loops) + iterations(loops)  # and the folding
    return total


def _operations(nodes: set[Expr], loops: Sequence[Var]) -> int:
    """A value is worked out in the innermost loop that changes it, as the index of a row is once
    for the whole row."""
    depths = {loop: depth for depth, loop in enumerate(loops, 1)}

    @cache
    def depth_of(node: Expr) -> int:
        own = (depths.get(loop, 0) for loop in own_variables(node))
        return max([0, *own, *map(depth_of, node.children)])

    return sum(_cost(node) * iterations(loops[: depth_of(node)]) for node in nodes)


def _cost(node: Expr) -> int:
    if isinstance(node, Call):
        usual = _RESCALE_OPERATIONS if node.function.startswith("rescale") else 1
        return _OPERATIONS.get(node.function, usual)
    return int(isinstance(node, Load | Gather | Cast | Guarded))

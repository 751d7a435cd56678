"""How much work a kernel is, for estimates of host time."""

from collections.abc import Callable, Sequence
from functools import cache

from tilewright.compiler.loops.expr import (
    Call,
    Cast,
    Expr,
    Gather,
    Guarded,
    Load,
    Reduce,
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
    return total_cost(kernel, _cost, store_cost=1)


def total_cost(kernel: Kernel, cost: Callable[[Expr], int], store_cost: int) -> int:
    """The sum of each node's cost, for each time that it is worked out. A reduction's is that of
    folding one term."""
    total = 0
    for block, around in statements(kernel.body):
        if isinstance(block, Block):
            loops = [loop.var for loop in around]
            fold = block.reduction
            per_term = set(walk(fold.term)) if fold else set()
            spatial = [loop for loop in loops if not fold or loop not in fold.axes]
            per_result = set(walk(block.value)) - per_term - {fold}
            total += _in_loops(per_result, spatial, cost) + store_cost * iterations(spatial)
            if fold:
                total += _in_loops(per_term, loops, cost) + cost(fold) * iterations(loops)
    return total


def _in_loops(nodes: set[Expr], loops: Sequence[Var], cost: Callable[[Expr], int]) -> int:
    """A value is worked out in the innermost loop that changes it, as the index of a row is once
    for the whole row."""
    depths = {loop: depth for depth, loop in enumerate(loops, 1)}

    @cache
    def depth_of(node: Expr) -> int:
        own = (depths.get(loop, 0) for loop in own_variables(node))
        return max([0, *own, *map(depth_of, node.children)])

    return sum(cost(node) * iterations(loops[: depth_of(node)]) for node in nodes)


def _cost(node: Expr) -> int:
    if isinstance(node, Call):
        usual = _RESCALE_OPERATIONS if node.function.startswith("rescale") else 1
        return _OPERATIONS.get(node.function, usual)
    return int(isinstance(node, Load | Gather | Cast | Guarded | Reduce))


def uses_floats(kernel: Kernel) -> bool:
    blocks = (block for block, _ in statements(kernel.body) if isinstance(block, Block))
    dtypes = {node.dtype for block in blocks for node in walk(block.value)}
    dtypes |= {buffer.dtype for buffer in (*kernel.inputs, *kernel.outputs)}
    return any(dtype.startswith("float") for dtype in dtypes)

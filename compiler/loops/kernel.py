"""A kernel: statements, with the buffers that they take and give."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from tilewright.compiler.loops.algorithms import Algorithm
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.stmt import Allocate, Block, Stmt, is_dot_product, statements
from tilewright.compiler.loops.stmt_printer import declaration, statement_lines


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function from input to output buffers. Any other buffer that it reads is either
    allocated in it or a constant that carries its `data`."""

    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    body: tuple[Stmt, ...]
    external: Callable[..., None] | None = None
    """A function on arrays, inputs first, that runs in place of the body, which may be empty."""
    algorithm: Algorithm | None = None
    """What the host does for a kernel that has no body."""

    @property
    def macs(self) -> int:
        """Useful multiply-accumulates: the terms of every sum of products of tensors."""
        total = 0
        for block, around in statements(self.body):
            if isinstance(block, Block) and (fold := block.reduction) and is_dot_product(fold):
                # Loops that a split made longer than their tensors come with a guard each.
                count: Fraction | int = math.prod(loop.var.extent for loop in around)
                for position, limit in block.guards:
                    low, high = position.bounds
                    count *= Fraction(min(high, limit - 1) - max(low, 0) + 1, high - low + 1)
                total += round(count)
        return total

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(declaration, b)) for b in (self.inputs, self.outputs))
        heading = f"kernel {self.name}({inputs}) -> {outputs}:"
        lines = [f"  {self.algorithm}"] if self.algorithm else statement_lines(self.body, "  ")
        return "\n".join([heading, *lines])


def storage(kernel: Kernel) -> dict[Buffer, Allocate]:
    """The window of every buffer that a kernel touches; whole, unless it is allocated inside."""
    windows = {b: Allocate.whole(b) for b in (*kernel.inputs, *kernel.outputs)}
    for stmt, _ in statements(kernel.body):
        if isinstance(stmt, Allocate):
            windows[stmt.buffer] = stmt
        elif isinstance(stmt, Block):
            windows |= {b: Allocate.whole(b) for b in stmt.inputs if b not in windows}
    return windows

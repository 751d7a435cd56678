"""Writing a kernel's loop nests directly."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from numpy.typing import DTypeLike

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.loops import te
from tilewright.compiler.loops.expr import Buffer, Expr, ExprLike, Load, as_expr
from tilewright.compiler.loops.index import Guard, IndexLike, Var, as_index, needed
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.names import Names
from tilewright.compiler.loops.stmt import Allocate, Block, For, Stmt
from tilewright.compiler.loops.verify import verify


class KernelBuilder:
    """Each element is stored once, so a sum is one store of `te.sum` inside its reduction loops."""

    def __init__(self, name: str = "kernel") -> None:
        self._name = name
        self._inputs: list[Buffer] = []
        self._outputs: list[Buffer] = []
        self._temporaries: list[Buffer] = []
        self._bodies: list[list[Stmt]] = [[]]
        self._guards: list[Guard] = []
        self._loop_names, self._block_names = Names(), Names()

    def input(self, name: str, shape: Iterable[int], dtype: DTypeLike = "float32") -> Buffer:
        self._inputs.append(te.placeholder(shape, dtype, name))
        return self._inputs[-1]

    def output(self, name: str, shape: Iterable[int], dtype: DTypeLike = "float32") -> Buffer:
        self._outputs.append(te.placeholder(shape, dtype, name))
        return self._outputs[-1]

    def temporary(self, name: str, shape: Iterable[int], dtype: DTypeLike = "float32") -> Buffer:
        self._temporaries.append(te.placeholder(shape, dtype, name))
        return self._temporaries[-1]

    @contextmanager
    def loop(self, extent: int, name: str = "i", *, reduces: bool = False) -> Iterator[Var]:
        var = Var(self._loop_names.fresh(name), te.reduce_axis(extent, name).extent, reduces)
        self._bodies.append([])
        try:
            yield var
        finally:
            body = self._bodies.pop()
        if body:
            self._bodies[-1].append(For(var, tuple(body)))

    @contextmanager
    def grid(self, **extents: int) -> Iterator[tuple[Var, ...]]:
        """Nested loops, outermost first."""
        with ExitStack() as loops:
            yield tuple(loops.enter_context(self.loop(n, name)) for name, n in extents.items())

    @contextmanager
    def within(self, index: IndexLike, limit: int) -> Iterator[None]:
        """The stores inside happen only where `0 <= index < limit`."""
        self._guards.append(Guard(as_index(index), limit))
        try:
            yield
        finally:
            self._guards.pop()

    def store(self, element: Expr, value: ExprLike) -> None:
        """`element = value`, as a block that is named after the element's buffer."""
        if not isinstance(element, Load):
            raise TilewrightError(
                "store takes an element of a buffer, such as C[i, j], and a value"
            )
        name, value = self._block_names.fresh(element.buffer.name), as_expr(value, element.dtype)
        block = Block(name, element.buffer, element.indices, value, needed(self._guards))
        # As in a tensor expression, a lone store gets a loop for schedules to hold.
        with ExitStack() as loops:
            if len(self._bodies) == 1:
                loops.enter_context(self.loop(1))
            self._bodies[-1].append(block)

    def build(self) -> Kernel:
        """The kernel, once it has passed the verifier."""
        if len(self._bodies) > 1:
            raise TilewrightError(
                f"'{self._name}' is built inside one of its loops; leave it first"
            )
        body = (*map(Allocate.whole, self._temporaries), *self._bodies[0])
        kernel = Kernel(self._name, tuple(self._inputs), tuple(self._outputs), body)
        verify(kernel)
        return kernel

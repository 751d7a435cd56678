"""What the host does in a layer, for the estimate of its time."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from tilewright.compiler.graph.fused import Fused, members_of
from tilewright.compiler.graph.ir import Node
from tilewright.compiler.graph.operator import OpKind
from tilewright.compiler.host.cost import operation_count
from tilewright.compiler.host.pieces import split_pieces, streamlined
from tilewright.compiler.host.soft_core import software_cycles
from tilewright.compiler.loops.expr import Buffer, reads, variables
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.stmt import Block, statements
from tilewright.compiler.schedule.accesses import iterations
from tilewright.compiler.schedule.tree import is_scheduled


class HostWork(NamedTuple):
    operations: int
    touched_bytes: tuple[int, ...]
    """How much it reads of each of the kernel's inputs, then writes of each output."""
    software_cycles: int = 0
    """For what the core has no instructions."""


def host_work(kernel: Kernel, is_soft_core: bool = False) -> HostWork:
    """Counted on the loops that run, in which fused operators pass no tensors to each other."""
    if kernel.algorithm:
        sizes = tuple(buffer.size_bytes for buffer in (*kernel.inputs, *kernel.outputs))
        return HostWork(kernel.algorithm.operations, sizes)
    executed = kernel if kernel.external or is_scheduled(kernel) else streamlined(kernel)
    # Each form overstates in its own way: a tensor that is inlined need not be made whole, and an
    # inlined read under a mask is not made for every result.
    counts = [] if kernel.external else [_elements_read(kernel), _elements_read(executed)]
    read = (
        min([buffer.size_bytes, *(count[buffer] * buffer.item_bytes for count in counts)])
        for buffer in kernel.inputs
    )
    written = (buffer.size_bytes for buffer in kernel.outputs)
    software = software_cycles(executed) if is_soft_core else 0
    return HostWork(operation_count(executed), (*read, *written), software)


def operator_shares(node: Node, origins: Mapping[str, str]) -> tuple[tuple[str, int], ...]:
    """The model's operators in a node, each weighted by the work that it would be alone."""

    def origin(member: Node) -> str:
        return origins.get(member.name) or " + ".join(member.op.labels)

    if not isinstance(node.op, Fused):
        return ((origin(node), 1),)
    members = members_of(node)
    working = [member for member in members if member.op.kind is not OpKind.VIEW] or members
    return tuple((origin(m), operation_count(split_pieces(m.kernel()))) for m in working)


def _elements_read(kernel: Kernel) -> Counter[Buffer]:
    """A read touches at most one element for each value of the loops that move it."""
    counts: Counter[Buffer] = Counter()
    for block, _ in statements(kernel.body):
        if isinstance(block, Block):
            for read in reads(block.value):
                counts[read.buffer] += iterations(variables(read))
    return counts

"""Making regions of the parts of one kernel."""

from collections.abc import Iterable

from tilewright.compiler.graph.ir import Value
from tilewright.compiler.loops.expr import Buffer
from tilewright.compiler.loops.kernel import Kernel
from tilewright.compiler.loops.parts import nests_of
from tilewright.compiler.loops.stmt import blocks
from tilewright.compiler.partition.boxes import Box
from tilewright.compiler.partition.cutting import MOST_BOXES, cut
from tilewright.compiler.partition.regions import Region


class Pieces:
    """A buffer that passes from one part to another becomes a value, as does a constant."""

    def __init__(self, whole: Region) -> None:
        self.whole = whole
        buffers = (*whole.kernel.inputs, *whole.kernel.outputs)
        self._values = dict(zip(buffers, whole.arguments, strict=True))

    def values_of(self, buffers: Iterable[Buffer]) -> tuple[Value, ...]:
        return tuple(
            self._values.setdefault(b, Value(b.name, b.shape, b.dtype, b.data)) for b in buffers
        )

    def boxes_of(self, part: Kernel, most: float = MOST_BOXES) -> list[Box]:
        """Of a part that is one block. There are none if it cannot be cut."""
        buffers = (*part.inputs, *part.outputs)
        places = {b: (value, 0) for b, value in zip(buffers, self.values_of(buffers), strict=True)}
        return cut(nests_of(part)[0], places, most)

    def name_of(self, part: Kernel) -> str:
        return f"{self.whole.name} ({', '.join(block.name for block in blocks(part.body))})"

    def on_host(self, part: Kernel) -> Region:
        name, arguments = self.name_of(part), self.values_of((*part.inputs, *part.outputs))
        return Region(name, self.whole.ops, "host", part.macs, part, arguments)

    def on_accelerator(self, part: Kernel) -> Region:
        arguments = self.values_of((*part.inputs, *part.outputs))
        return Region(self.whole.name, self.whole.ops, "accel", part.macs, part, arguments)

"""A model whose sizes vary: all that it takes to make its graph for any one of them.

Programs have no loops, and a tiling suits one size. So each size gets a program of its own when it
first runs, from the model and the scales that were calibrated once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph, by_input_name
from tilewright.modules.ranges import Ranges, Shapes

if TYPE_CHECKING:
    from tilewright.compiler.frontends.portable import PortableModel
    from tilewright.compiler.quantize.post_training import Scales


@dataclass(frozen=True)
class Resizable:
    model: PortableModel
    ranges: Ranges
    options: dict[str, Any]
    """The other arguments of `load_graph`, as plain data."""
    scales: Scales | None = None
    pruning_note: str | None = None
    """If its weights are pruned: what that did to it, at its largest size."""

    def imported(self, shapes: Shapes) -> Graph:
        try:
            return self.model.graph(shapes=shapes, **self.options)
        except TilewrightError as error:
            raise TilewrightError(f"at {Ranges.parse(shapes)}: {error}") from None

    def graph(self, shapes: Shapes) -> Graph:
        graph = self.imported(shapes)
        graph = self.scales.applied(graph) if self.scales else graph
        if self.pruning_note is None:
            return graph
        from tilewright.compiler.quantize.pruning import prune

        return replace(prune(graph).graph, notes=(*graph.notes, self.pruning_note))

    def checked(self, largest: Graph) -> Resizable:
        """With its inputs under their own names, if the model takes its smallest sizes too."""
        if self.options["batch"] > 1 and any(
            extent.least < extent.most for shape in self.ranges.values() for extent in shape[:1]
        ):
            raise TilewrightError("the first dimension varies, so leave --batch at 1")
        smallest = self.imported(self.ranges.smallest)
        for (small, _), (large, _) in zip(smallest.state, largest.state, strict=False):
            if small.value.shape != large.value.shape:
                raise TilewrightError(
                    f"the size of the state '{large.name}' follows the input's, so it could not "
                    "carry on from one size to another; give --shape one size"
                )
        return replace(self, ranges=Ranges(by_input_name(self.ranges, largest.aliases)))

    def narrowed(self, ranges: Ranges) -> Resizable:
        self.ranges.check_holds(ranges)
        return replace(self, ranges=Ranges(self.ranges | ranges))

"""What every front end for float models does last, and what the quantiser expects."""

from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.passes.cancel_recentering import cancel_recentering
from tilewright.compiler.passes.cancel_transposes import cancel_transposes
from tilewright.compiler.passes.fold_affine import fold_affine
from tilewright.compiler.passes.recognize_composites import recognize_composites


def simplify(graph: Graph) -> Graph:
    return fold_affine(cancel_recentering(cancel_transposes(recognize_composites(graph))))

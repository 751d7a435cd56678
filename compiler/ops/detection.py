"""What detectors do with their raw outputs. A box is (top, left, bottom, right)."""

import math

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.operator import ByAlgorithm, Operator, OpKind, operator
from tilewright.compiler.loops import te
from tilewright.compiler.loops.algorithms import Suppression
from tilewright.compiler.loops.expr import Expr, call
from tilewright.compiler.loops.index import Var
from tilewright.compiler.loops.te import Tensor
from tilewright.compiler.ops.movement import Concatenate
from tilewright.compiler.ops.reductions import fold
from tilewright.compiler.ops.shapes import expect

MAX_DETECTIONS = 1000
"""Each detection is a step of its own in the kernel."""


@operator("decode_boxes", OpKind.OPAQUE)
class DecodeBoxes(Operator):
    """Boxes from `offsets[batch, anchor]` against `anchors[anchor]`. Both are (y, x, height,
    width), and the offsets are first divided by `scales`."""

    scales: tuple[float, float, float, float]

    def compute(self, offsets: Tensor, anchors: Tensor) -> Tensor:
        expect(offsets, "float32", rank=3)
        expect(anchors, "float32")
        if anchors.shape != (offsets.shape[1], 4) or offsets.shape[2] < 4:
            raise TilewrightError(
                f"{list(offsets.shape)} does not fit {list(anchors.shape)} anchors"
            )
        scales = te.constant([float(scale) for scale in self.scales], "scales")

        def element(n: Var, box: Var, side: Var) -> Expr:
            (shift, position), (growth, size) = (
                (
                    offsets[n, box, i].astype("float64") / scales[i],
                    anchors[box, i].astype("float64"),
                )
                for i in (side % 2, side % 2 + 2)
            )
            centre = (shift * size + position).astype("float32")
            half = (0.5 * te.exp(growth) * size).astype("float32")
            return te.where(te.index_value(side) < 2, centre - half, centre + half)

        return te.compute((*offsets.shape[:2], 4), element, "boxes")


@operator("non_max_suppression", OpKind.OPAQUE)
class NonMaxSuppression(Operator):
    """The `count` best of `scores[batch, class, box]` as positions `class * boxes + box`, with -1
    once none is left. Each choice removes the boxes of its class that overlap it by more than
    `max_overlap`, as intersection over union. Of equal scores, the first wins."""

    count: int
    max_overlap: float
    min_score: float

    def compute(self, boxes: Tensor, scores: Tensor) -> Tensor:
        expect(scores, "float32", rank=3)
        batch, classes, anchors = scores.shape
        if boxes.shape != (batch, anchors, 4):
            raise TilewrightError(f"boxes {list(boxes.shape)} do not fit {list(scores.shape)}")
        if not 1 <= self.count <= MAX_DETECTIONS:
            raise TilewrightError(f"it can find 1 to {MAX_DETECTIONS} boxes, not {self.count}")

        def eligible(n: Var, i: Var) -> Expr:
            score = scores[n, i // anchors, i % anchors]
            return te.where(score >= self.min_score, score, -math.inf)

        live = te.compute((batch, classes * anchors), eligible, "live")
        choices = [_best(live)]
        while len(choices) < self.count:
            live = self._suppress(live, choices[-1], boxes)
            choices.append(_best(live))
        return Concatenate(1).compute(*choices)

    def _suppress(self, live: Tensor, choice: Tensor, boxes: Tensor) -> Tensor:
        anchors = boxes.shape[1]

        def element(n: Var, i: Var) -> Expr:
            chosen = te.maximum(choice[n, 0], 0)
            its_class = chosen / anchors
            a = [boxes[n, chosen - its_class * anchors, side] for side in range(4)]
            b = [boxes[n, i % anchors, side] for side in range(4)]
            height, width = (
                te.maximum(te.minimum(a[s + 2], b[s + 2]) - te.maximum(a[s], b[s]), 0)
                for s in (0, 1)
            )
            area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
            overlaps = height * width / (area_a + area_b - height * width) > self.max_overlap
            rival = overlaps & call("equal", te.index_value(i // anchors), its_class)
            return te.where(rival | call("equal", te.index_value(i), chosen), -math.inf, live[n, i])

        return te.compute(live.shape, element, "live")


def _best(live: Tensor) -> Tensor:
    peak, k = fold("maximum", live, (1,), name="peak"), te.reduce_axis(live.shape[1])

    def element(n: Var, one: Var) -> Expr:
        wins = call("equal", live[n, k], peak[n, 0])
        first = te.min(te.where(wins, te.index_value(k), k.extent - 1), k)
        return te.where(peak[n, 0] > -math.inf, first, -1)

    return te.compute(peak.shape, element, "choice")


@operator("select_boxes", OpKind.OPAQUE)
class SelectBoxes(ByAlgorithm):
    """Non-maximum suppression as ONNX has it: up to `count` boxes of each image and class, as rows
    of (image, class, box) in that order and best first. The rows that are left over hold -1.

    A box is two opposite corners or, if `centred`, a centre and two sizes. It is chosen if its
    score is above `min_score`, where there is one, and its intersection over union with each
    earlier choice is at most `max_overlap`. Of equal scores, the first wins.
    """

    count: int
    centred: bool = False

    def compute(
        self, boxes: Tensor, scores: Tensor, max_overlap: Tensor, min_score: Tensor | None = None
    ) -> Tensor:
        thresholds = [max_overlap, *filter(None, [min_score])]
        expect(scores, "float32", rank=3)
        for tensor in (boxes, *thresholds):
            expect(tensor, "float32")
        if boxes.shape != (scores.shape[0], scores.shape[2], 4):
            raise TilewrightError(f"boxes {list(boxes.shape)} do not fit {list(scores.shape)}")
        if any(math.prod(threshold.shape) != 1 for threshold in thresholds):
            raise TilewrightError("each threshold must be one number")
        if not 0 <= self.count <= boxes.shape[1]:
            raise TilewrightError(f"it can find 0 to {boxes.shape[1]} boxes, not {self.count}")
        return te.placeholder((self.algorithm(boxes, scores, *thresholds).rows, 3), "int64", "rows")

    def algorithm(self, *inputs: Tensor) -> Suppression:
        _, scores, _, *min_score = inputs
        batch, classes, boxes = scores.shape
        return Suppression(batch, classes, boxes, self.count, self.centred, bool(min_score))

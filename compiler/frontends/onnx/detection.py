"""Choosing among a detector's boxes."""

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx.handlers import OnnxEmitter, check_choice, handles, known
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.detection import SelectBoxes


@handles("NonMaxSuppression")
def _non_max_suppression(
    emit: OnnxEmitter,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    max_overlap: Value | None = None,
    min_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    """A row for every box that could be chosen. `padded_rows.py` follows how many really are."""
    check_choice("center_point_box", center_point_box, (0, 1))
    max_overlap = max_overlap or emit.like(0, "float32")
    if max_overlap.data is not None and not 0 <= max_overlap.data.item() <= 1:
        raise TilewrightError(f"iou_threshold is {max_overlap.data.item():g}, and must be 0 to 1")
    count = min(max(known(most).item(), 0), scores.shape[-1]) if most else 0
    thresholds = filter(None, (max_overlap, min_score))
    return emit.apply(SelectBoxes(count, bool(center_point_box)), boxes, scores, *thresholds)

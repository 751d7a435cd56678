"""The custom operator that ends SSD detectors: it decodes boxes and keeps the best."""

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite.converters.unary import dequantized
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.ops.detection import DecodeBoxes, NonMaxSuppression
from tilewright.compiler.ops.elementwise import Binary, Cast, Where
from tilewright.compiler.ops.movement import Gather
from tilewright.compiler.ops.reductions import ArgMax, Reduce

_DEFAULTS = {"detections_per_class": 100, "nms_score_threshold": 0, "use_regular_nms": False}


def _number(layer: Layer, key: str) -> float:
    """TFLite looks up these keys and no others, so a key that nothing asks for is harmless."""
    number = layer.source.custom_options.get(key, _DEFAULTS.get(key))
    if number is None:
        raise TilewrightError(
            f"the option {key} is missing or is no number; export the model again"
        )
    return float(number)


@converts("TFLite_Detection_PostProcess (custom)")
def _detections(layer: Layer) -> list[Value]:
    """Boxes, classes, scores and their count. Rows past the count are zero."""
    count, classes = int(_number(layer, "max_detections")), int(_number(layer, "num_classes"))
    per_class = bool(_number(layer, "use_regular_nms"))
    if _number(layer, "max_classes_per_detection") != 1:
        raise TilewrightError("only max_classes_per_detection = 1 is supported")
    if per_class and _number(layer, "detections_per_class") < count:
        raise TilewrightError("detections_per_class below max_detections is not supported")
    offsets, scores, anchors = (
        dequantized(layer, value, layer.tensor(i)) if value.dtype == "int8" else value
        for i, value in enumerate(layer.inputs())
    )
    if classes < 1 or scores.shape[2] - classes not in (0, 1):
        raise TilewrightError(
            f"num_classes is {classes}, and each box has {scores.shape[2]} scores; "
            "export the model again"
        )
    y, x, h, w = (_number(layer, f"{side}_scale") for side in "yxhw")
    boxes = layer.apply(DecodeBoxes((y, x, h, w)), offsets, anchors)
    batch, places, _ = boxes.shape
    # A background class, if there is one, comes first.
    scores = rearrange.take_slices(layer.builder, scores, {2: slice(-classes, None)}, layer.name)
    if per_class:
        rivals = rearrange.transpose(layer.builder, scores, (0, 2, 1), layer.name)
    else:
        rivals = layer.reshape(layer.apply(Reduce("max", (2,)), scores), (batch, 1, places))
    overlap, least = (_number(layer, f"nms_{kind}_threshold") for kind in ("iou", "score"))
    if not 0 < overlap <= 1:
        raise TilewrightError(f"nms_iou_threshold is {overlap}, and must be above 0 and at most 1")
    chosen = layer.apply(NonMaxSuppression(count, overlap, least), boxes, rivals)

    def with_number(function: str, value: Value, number: int) -> Value:
        return layer.apply(Binary(function), value, layer.constant(np.int32(number)))

    def picked(values: Value, positions: Value) -> Value:
        return layer.apply(Gather(1, batch_axes=1), values, positions)

    found, place = with_number("greater", chosen, -1), with_number("modulo", chosen, places)
    if per_class:
        labels = with_number("divide", chosen, places)
    else:
        labels = layer.apply(ArgMax(2), picked(scores, place))
    results = [
        (layer.reshape(found, (batch, count, 1)), picked(boxes, place)),
        (found, layer.apply(Cast("float32"), labels)),
        (found, picked(layer.reshape(rivals, (batch, -1)), chosen)),
    ]
    zero = layer.constant(np.float32(0))
    total = layer.apply(Reduce("sum", (1,)), layer.apply(Cast("float32"), found))
    return [*(layer.apply(Where(), mask, values, zero) for mask, values in results), total]

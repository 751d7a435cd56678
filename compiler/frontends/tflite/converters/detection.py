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

_DEFAULT_DETECTIONS_PER_CLASS = 100


@converts("TFLite_Detection_PostProcess (custom)")
def _detections(layer: Layer) -> list[Value]:
    """Boxes, classes, scores and their count. Rows past the count are zero."""
    count, classes = int(layer.option("max_detections")), int(layer.option("num_classes"))
    per_class = bool(layer.option("use_regular_nms"))
    if layer.option("max_classes_per_detection") != 1:
        raise TilewrightError("only max_classes_per_detection = 1 is supported")
    if per_class and layer.option("detections_per_class", _DEFAULT_DETECTIONS_PER_CLASS) < count:
        raise TilewrightError("detections_per_class below max_detections is not supported")
    offsets, scores, anchors = (
        dequantized(layer, i) if layer.input(i).dtype == "int8" else layer.input(i)
        for i in range(3)
    )
    y, x, h, w = (float(layer.option(f"{side}_scale")) for side in "yxhw")
    boxes = layer.apply(DecodeBoxes((y, x, h, w)), offsets, anchors)
    batch, places, _ = boxes.shape
    # A background class, if there is one, comes first.
    scores = rearrange.take_slices(layer.builder, scores, {2: slice(-classes, None)}, layer.name)
    if per_class:
        rivals = rearrange.transpose(layer.builder, scores, (0, 2, 1), layer.name)
    else:
        rivals = layer.reshape(layer.apply(Reduce("max", (2,)), scores), (batch, 1, places))
    overlap, least = (float(layer.option(f"nms_{kind}_threshold")) for kind in ("iou", "score"))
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

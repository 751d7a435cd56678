"""What TFLite's kernels assume of an operator's 8-bit tensors. Converters assume the same, so a
file that breaks these rules would have some of its types or scales ignored."""

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.model_file import FileOperator, FileTensor

_CHANGE_SIGNEDNESS = ("CAST", "QUANTIZE")
# These copy stored values, and TFLite insists that the values keep their meaning. Other operators
# that copy, such as RESHAPE, take any scales there and here.
_KEEP_QUANTIZATION = (
    *("BATCH_TO_SPACE_ND", "CONCATENATION", "EXPAND_DIMS", "MIRROR_PAD", "PACK", "REDUCE_MAX"),
    *("REDUCE_MIN", "SPACE_TO_BATCH_ND", "UNPACK"),
)


def check_operands(operator: FileOperator) -> None:
    tensors = [
        tensor
        for tensor in (*operator.outputs, *operator.inputs)
        if tensor is not None and tensor.dtype in ("int4", "int8", "uint8")
    ]
    if not tensors or operator.subgraphs or operator.kind in _CHANGE_SIGNEDNESS:
        return
    first, *others = tensors
    rescales = operator.kind == "CONCATENATION" and first.dtype == "uint8" and first.scales.size
    for other in others:
        if (other.dtype == "uint8") != (first.dtype == "uint8"):
            raise TilewrightError(
                f"'{first.name}' is {first.dtype} and '{other.name}' is {other.dtype}; "
                "export the model with one of the two throughout"
            )
        if operator.kind in _KEEP_QUANTIZATION and not rescales:
            check_same_quantization(first, other)


def check_same_quantization(first: FileTensor, second: FileTensor) -> None:
    same_scales = np.array_equal(first.scales, second.scales)
    if not same_scales or not np.array_equal(first.zero_points, second.zero_points):
        raise TilewrightError(
            f"'{first.name}' and '{second.name}' must have the same scale and zero point; "
            "quantise the model again"
        )

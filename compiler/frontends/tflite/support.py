"""Finding all that a model needs and the front end lacks, so that one message can list it."""

from collections import defaultdict
from collections.abc import Iterator

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.refusals import first_few
from tilewright.compiler.frontends.tflite.layer import CONVERTERS
from tilewright.compiler.frontends.tflite.model_file import (
    READABLE_DTYPES,
    FileOperator,
    FileTensor,
    ModelFile,
)


def check_supported(model: ModelFile) -> None:
    places: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for tensor in model.inputs:
        if problem := _type_problem(tensor):
            places[problem][tensor.name] = None
    for operator in model.operators:
        for problem in _problems(operator):
            places[problem][operator.name] = None
    if not places:
        return
    lines = [f"  {problem}, at {first_few(list(names))}" for problem, names in places.items()]
    raise TilewrightError(
        "the model uses what Tilewright does not support:\n"
        + "\n".join(lines)
        + "\nExport it without these, as float32 or as int8 throughout."
    )


def _problems(operator: FileOperator) -> Iterator[str]:
    if operator.kind not in CONVERTERS:
        yield f"the operator {operator.kind}"
        return
    for tensor in (*operator.inputs, *operator.outputs):
        if tensor and (problem := _type_problem(tensor)):
            yield problem


def _type_problem(tensor: FileTensor) -> str | None:
    if tensor.dtype not in READABLE_DTYPES:
        return f"the type {tensor.dtype}"
    if tensor.is_sparse:
        return "sparse tensors"
    if tensor.is_variable:
        return "tensors that keep state between runs"
    is_wide = tensor.dtype == "int16" and tensor.scales.size
    if tensor.data is None and (is_wide or tensor.dtype in ("int4", "float16")):
        return f"{tensor.dtype} activations"
    return None

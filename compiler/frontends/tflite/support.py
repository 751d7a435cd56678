"""Finding all that a model needs and the front end lacks, so that one message can list it."""

from collections import defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.refusals import first_few
from tilewright.compiler.frontends.tflite.converters.weights import WEIGHTS
from tilewright.compiler.frontends.tflite.layer import (
    CONVERTERS,
    INT16_CONVERTERS,
    has_int16_activations,
)
from tilewright.compiler.frontends.tflite.model_file import (
    READABLE_DTYPES,
    FileOperator,
    FileTensor,
    ModelFile,
)

# These compilers replace the layers with one custom operator that holds their own machine code.
_COMPILERS = {
    "ethos-u (custom)": "Vela has compiled this file for an Ethos-U",
    "edgetpu-custom-op (custom)": "the Edge TPU compiler has compiled this file",
}

_STATIC_LISTS = (
    "Export it with a fixed batch size and sequence length, and with TFLITE_BUILTINS alone."
)
_CUT_OFF = "Export it without the last steps, whose sizes depend on data, and do those yourself."
_AGAIN = "Export it again: TFLite does not run this either."
_NARROWER = "Export those layers with int8 or float32 activations."
_REPLACE = "Rewrite those layers with supported operators, or export the part before them."
_OPERATOR_ADVICE = dict.fromkeys(("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), _CUT_OFF)
_TAKE_SPARSE = (("DENSIFY", 0), ("FULLY_CONNECTED", WEIGHTS))
_PASS_HANDLES = ("ASSIGN_VARIABLE", "IF", "READ_VARIABLE", "VAR_HANDLE", "WHILE")
_TAKE_BLOCKWISE_WEIGHTS = ("EMBEDDING_LOOKUP", "FULLY_CONNECTED")
_NARROW_DTYPES = ("int2", "uint4", "float8_e4m3fn", "float8_e5m2")


class _Problem(NamedTuple):
    cause: str
    advice: str


def check_supported(model: ModelFile) -> None:
    operators = list(model.all_operators())
    for operator in operators:
        if operator.kind in _COMPILERS:
            raise TilewrightError(
                f"{_COMPILERS[operator.kind]}, and the layers cannot be recovered from it. "
                "Give the original .tflite file, from before that step."
            )
    densified = {tensor for op in operators if op.kind == "DENSIFY" for tensor in op.outputs}
    places: defaultdict[_Problem, dict[str, None]] = defaultdict(dict)
    for tensor in model.inputs:
        if problem := _tensor_problem(tensor):
            places[problem][tensor.name] = None
        elif tensor.is_variable:
            places[_Problem("inputs that keep state between runs", _AGAIN)][tensor.name] = None
    for operator in operators:
        for problem in _problems(operator, densified):
            places[problem][operator.name] = None
    if not places:
        return
    lines = [f"  {problem.cause}, at {first_few(list(names))}" for problem, names in places.items()]
    advice = " ".join(dict.fromkeys(problem.advice for problem in places))
    raise TilewrightError(
        "\n".join(["the model uses what Tilewright does not support:", *lines, advice])
    )


def _problems(operator: FileOperator, densified: Container[FileTensor]) -> Iterator[_Problem]:
    if operator.kind not in CONVERTERS:
        is_of_lists = "TensorList" in operator.kind
        advice = _STATIC_LISTS if is_of_lists else _OPERATOR_ADVICE.get(operator.kind, _REPLACE)
        yield _Problem(f"the operator {operator.kind}", advice)
        return
    if has_int16_activations(operator) and operator.kind not in INT16_CONVERTERS:
        yield _Problem(f"the operator {operator.kind} on int16", _NARROWER)
    for place, tensor in enumerate((*operator.inputs, *operator.outputs)):
        if tensor is None or (tensor.dtype == "resource" and operator.kind in _PASS_HANDLES):
            continue
        takes_blocks, is_constant = _takes_blocks(operator, place), tensor in densified
        if problem := _tensor_problem(tensor, takes_blocks=takes_blocks, is_constant=is_constant):
            yield problem
        elif tensor.is_sparse and (operator.kind, place) not in _TAKE_SPARSE:
            yield _Problem(f"sparse tensors in {operator.kind}", "Pass them through DENSIFY first.")


def _takes_blocks(operator: FileOperator, place: int) -> bool:
    """Whether the tensor at this place may be quantised blockwise."""
    gives_floats = all(tensor.dtype == "float32" for tensor in operator.outputs)
    return operator.kind in _TAKE_BLOCKWISE_WEIGHTS and place == WEIGHTS and gives_floats


def _tensor_problem(
    tensor: FileTensor, *, takes_blocks: bool = False, is_constant: bool = False
) -> _Problem | None:
    """`is_constant` says that it is made from constants, though the file holds none for it."""
    if tensor.dtype in _NARROW_DTYPES:
        return _Problem(f"the type {tensor.dtype}", "Quantise those tensors to int8 instead.")
    if tensor.dtype == "variant":
        return _Problem("lists of a size that is found at run time", _STATIC_LISTS)
    if tensor.dtype not in READABLE_DTYPES:
        advice = f"Export it without the steps that work on {tensor.dtype}."
        return _Problem(f"the type {tensor.dtype}", advice)
    if tensor.is_variable and tensor.data is not None:
        return _Problem("constants that keep state between runs", _AGAIN)
    if tensor.is_external:
        return _Problem("weights in external buffers", "Export it with its weights in the file.")
    has_blocks = tensor.block_size > 0 and tensor.dtype in ("int4", "int8")
    if tensor.quantization_details and not (takes_blocks and has_blocks):
        advice = "Quantise it with one scale for each tensor or output channel."
        return _Problem(f"{tensor.quantization_details} quantisation", advice)
    if tensor.data is None and tensor.dtype in ("int4", "float16") and not is_constant:
        return _Problem(
            f"{tensor.dtype} activations", "Export it with int8 or float32 activations."
        )
    return None

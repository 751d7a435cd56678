"""Converting the operators of one subgraph, in order."""

from collections.abc import Sequence

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.input_shapes import batched
from tilewright.compiler.frontends.tflite.conversion import Conversion, Operand, graph_dtype
from tilewright.compiler.frontends.tflite.layer import (
    CONVERTERS,
    INT16_CONVERTERS,
    Layer,
    has_int16_activations,
)
from tilewright.compiler.frontends.tflite.model_file import FileOperator, ModelFile
from tilewright.compiler.frontends.tflite.operands import check_operands
from tilewright.compiler.frontends.tflite.options import refuse_unread
from tilewright.compiler.graph.ir import Value


def convert_operators(graph: ModelFile, conversion: Conversion) -> None:
    builder, caller = conversion.builder, conversion.builder.origin
    for operator in graph.operators:
        place, builder.origin = f"'{operator.name}' ({operator.kind})", operator.kind
        try:
            with np.errstate(all="ignore"):
                _convert(operator, conversion)
        except TilewrightError as error:
            raise TilewrightError(f"{place}: {error}") from None
        except (ValueError, TypeError, IndexError, ArithmeticError) as error:
            # Converters unpack what the schema promises; a damaged file breaks those promises.
            raise TilewrightError(
                f"{place}: its inputs and options do not fit the operator ({error}); "
                "export the model again"
            ) from error
    builder.origin = caller


def call(graph: ModelFile, arguments: Sequence[Operand], caller: Conversion) -> list[Operand]:
    """The outputs of a subgraph, whose operators join the caller's."""
    conversion = caller.callee()
    for tensor, argument in zip(graph.inputs, arguments, strict=True):
        if argument.dtype != graph_dtype(tensor):
            raise TilewrightError(
                f"'{tensor.name}' is {tensor.dtype} and is given {argument.dtype}"
            )
        conversion.set(tensor, argument)
    convert_operators(graph, conversion)
    return [conversion.operand(tensor) for tensor in graph.outputs]


def _convert(operator: FileOperator, conversion: Conversion) -> None:
    for tensor, value in zip(operator.outputs, _results(operator, conversion), strict=True):
        if value.dtype != graph_dtype(tensor):
            raise TilewrightError(f"it gives {value.dtype}, and the file asks for {tensor.dtype}")
        conversion.set(tensor, value)
        varies = not isinstance(value, Value) or value.data is None
        if varies and value.shape != batched(conversion.sample_shape(tensor), conversion.batch):
            raise TilewrightError("it does not keep samples apart, so the model takes no batch")


def _results(operator: FileOperator, conversion: Conversion) -> Sequence[Operand]:
    """What gets the same inputs at every step of a loop is converted once."""
    if not conversion.is_called or operator.subgraphs or operator.uses_variables:
        return _converted(operator, conversion)
    inputs = [conversion.operand(tensor) for tensor in operator.inputs if tensor]
    latest = conversion.run.latest_results
    if operator not in latest or latest[operator][0] != inputs:
        latest[operator] = inputs, _converted(operator, conversion)
    return latest[operator][1]


def _converted(operator: FileOperator, conversion: Conversion) -> Sequence[Operand]:
    check_operands(operator)
    layer = Layer(conversion, operator)
    converters = INT16_CONVERTERS if has_int16_activations(operator) else CONVERTERS
    results = converters[operator.kind](layer)
    refuse_unread(operator.options, layer.options_read)
    return results if isinstance(results, Sequence) else [results]

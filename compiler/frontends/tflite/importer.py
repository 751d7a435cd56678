"""Walking a TFLite model's operators to build the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.input_shapes import batched, check_given
from tilewright.compiler.frontends.tflite.layer import (
    CONVERTERS,
    Conversion,
    Layer,
    graph_dtype,
    tensor_quantization,
)
from tilewright.compiler.frontends.tflite.model_file import FileOperator, FileTensor, ModelFile
from tilewright.compiler.frontends.tflite.support import check_supported
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.graph.passes.fold_lookups import fold_lookups
from tilewright.compiler.graph.passes.fold_padding import fold_padding
from tilewright.compiler.loops.names import Names
from tilewright.compiler.ops.tflite_kernels import Recenter


def convert_model(
    model: ModelFile, name: str, shapes: Mapping[str, Sequence[int]], batch: int
) -> Graph:
    model = _without_dead_operators(model)
    check_supported(model)
    input_shapes, repeats = _input_shapes(model, shapes)
    conversion = _walk(model, input_shapes, Conversion(GraphBuilder(name)))
    if batch * repeats != 1:
        conversion = Conversion(GraphBuilder(name), batch * repeats, single=conversion)
        _walk(model, input_shapes, conversion)
    builder, names = conversion.builder, Names()
    for tensor in model.outputs:
        value = conversion.value(tensor)
        if tensor.dtype == "uint8":
            value = builder.apply(Recenter(), value, name=f"{tensor.name}/to_uint8")
        builder.output(names.fresh(tensor.name), value, *_port_quantization(tensor))
    return fold_padding(fold_lookups(builder.build()))


def _without_dead_operators(model: ModelFile) -> ModelFile:
    needed: set[FileTensor | None] = set(model.outputs)
    live = []
    for operator in reversed(model.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            live.append(operator)
    return replace(model, operators=tuple(reversed(live)))


def _input_shapes(
    model: ModelFile, shapes: Mapping[str, Sequence[int]]
) -> tuple[list[tuple[int, ...]], int]:
    """The shapes for one sample, and the batch that `shapes` amounts to."""
    check_given({tensor.name: tensor.shape or None for tensor in model.inputs}, shapes)
    declared = [tensor.shape for tensor in model.inputs]
    wanted = [tuple(shapes.get(tensor.name, tensor.shape)) for tensor in model.inputs]
    if wanted and wanted[0] and declared[0] and declared[0][0] > 0:
        repeats = wanted[0][0] // declared[0][0]
        if repeats > 1 and wanted == [batched(shape, repeats) for shape in declared]:
            return declared, repeats
    return wanted, 1


def _port_quantization(tensor: FileTensor) -> tuple[float | None, int]:
    if not np.any(tensor.scales):
        return None, 0
    scale, zero = tensor_quantization(tensor)
    return scale, zero + (128 if tensor.dtype == "uint8" else 0)


def _walk(model: ModelFile, shapes: list[tuple[int, ...]], conversion: Conversion) -> Conversion:
    builder, names = conversion.builder, Names()
    for tensor, shape in zip(model.inputs, shapes, strict=True):
        name, shape = names.fresh(tensor.name), batched(shape, conversion.batch)
        value = builder.input(name, shape, tensor.dtype, *_port_quantization(tensor))
        if tensor.dtype == "uint8":
            value = builder.apply(Recenter(), value, name=f"{name}/to_int8")
        conversion.values[tensor] = value
    for operator in model.operators:
        place = f"'{operator.name}' ({operator.kind})"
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
    return conversion


def _convert(operator: FileOperator, conversion: Conversion) -> None:
    results = CONVERTERS[operator.kind](Layer(conversion, operator))
    values = [results] if isinstance(results, Value) else results
    for tensor, value in zip(operator.outputs, values, strict=True):
        if value.dtype != graph_dtype(tensor):
            raise TilewrightError(f"it gives {value.dtype}, and the file asks for {tensor.dtype}")
        conversion.values[tensor] = value
        sample = conversion.sample_shape(tensor)
        if value.data is None and value.shape != batched(sample, conversion.batch):
            raise TilewrightError("it does not keep samples apart, so the model takes no batch")

"""Walking a TFLite model's operators to build the graph."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.fixed_inputs import Fixed, check_fixed_names, fixed_array
from tilewright.compiler.frontends.common.input_shapes import batched
from tilewright.compiler.frontends.tflite.input_shapes import Shapes, as_batch, input_shapes
from tilewright.compiler.frontends.tflite.layer import (
    CONVERTERS,
    INT16_CONVERTERS,
    Conversion,
    Layer,
    graph_dtype,
    has_int16_activations,
    tensor_quantization,
)
from tilewright.compiler.frontends.tflite.model_file import FileOperator, FileTensor, ModelFile
from tilewright.compiler.frontends.tflite.operands import check_operands
from tilewright.compiler.frontends.tflite.options import refuse_unread
from tilewright.compiler.frontends.tflite.support import check_supported
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Graph, Value, by_input_name
from tilewright.compiler.loops.names import Names
from tilewright.compiler.ops.tflite_kernels import Recenter
from tilewright.compiler.passes.fold_lookups import fold_lookups
from tilewright.compiler.passes.fold_padding import fold_padding


def convert_model(
    model: ModelFile,
    name: str,
    shapes: Mapping[str, Sequence[int]],
    batch: int,
    fixed: Fixed | None = None,
) -> Graph:
    model = _without_dead_operators(model)
    check_supported(model)
    constants = by_input_name(fixed or {}, model.aliases)
    check_fixed_names(constants, model.inputs_by_name)

    def accepts(trial: Shapes) -> bool:
        try:
            _build(model, name, trial, batch, constants)
        except TilewrightError:
            return False
        return True

    wanted = input_shapes(model, shapes, accepts)
    single, repeats = as_batch(model, wanted)
    if repeats > 1 and all(0 in tensor.dynamic_axes for tensor in model.inputs):
        # A dynamic first axis may be time, which the model is free to work along. If that fails,
        # the converter has written a batch of 1 into some layer, which batching can undo.
        with suppress(TilewrightError):
            return _build(model, name, wanted, batch, constants)
    return _build(model, name, single, batch * repeats, constants)


def _build(model: ModelFile, name: str, shapes: Shapes, batch: int, fixed: Fixed) -> Graph:
    conversion = _walk(model, shapes, fixed, Conversion(GraphBuilder(name)))
    if batch != 1:
        whole = Conversion(GraphBuilder(name), batch, single=conversion)
        conversion = _walk(model, shapes, fixed, whole)
    builder, names = conversion.builder, Names()
    for tensor in model.outputs:
        value = conversion.value(tensor)
        if tensor.dtype == "uint8":
            value = builder.apply(Recenter(), value, name=f"{tensor.name}/to_uint8")
        builder.output(names.fresh(tensor.name), value, *_port_quantization(tensor))
    return fold_padding(fold_lookups(builder.build())).with_aliases(model.aliases)


def _without_dead_operators(model: ModelFile) -> ModelFile:
    needed: set[FileTensor | None] = set(model.outputs)
    live = []
    for operator in reversed(model.operators):
        if needed.intersection(operator.outputs):
            needed.update(operator.inputs)
            live.append(operator)
    return replace(model, operators=tuple(reversed(live)))


def _port_quantization(tensor: FileTensor) -> tuple[float | None, int]:
    if not np.any(tensor.scales):
        return None, 0
    scale, zero = tensor_quantization(tensor)
    return scale, zero + (128 if tensor.dtype == "uint8" else 0)


def _walk(model: ModelFile, shapes: Shapes, fixed: Fixed, conversion: Conversion) -> Conversion:
    builder = conversion.builder
    for (name, tensor), single in zip(model.inputs_by_name.items(), shapes, strict=True):
        shape = batched(single, conversion.batch)
        if name in fixed:
            limits.check_tensor(name, shape, tensor.dtype)
            value = builder.constant(fixed_array(name, fixed[name], shape, tensor.dtype), name)
        else:
            value = builder.input(name, shape, tensor.dtype, *_port_quantization(tensor))
        if tensor.dtype == "uint8":
            value = builder.apply(Recenter(), value, name=f"{name}/to_int8")
        conversion.values[tensor] = value
    for operator in model.operators:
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
    builder.origin = None
    return conversion


def _convert(operator: FileOperator, conversion: Conversion) -> None:
    check_operands(operator)
    layer = Layer(conversion, operator)
    converters = INT16_CONVERTERS if has_int16_activations(operator) else CONVERTERS
    results = converters[operator.kind](layer)
    refuse_unread(operator.options, layer.options_read)
    values = [results] if isinstance(results, Value) else results
    for tensor, value in zip(operator.outputs, values, strict=True):
        if value.dtype != graph_dtype(tensor):
            raise TilewrightError(f"it gives {value.dtype}, and the file asks for {tensor.dtype}")
        conversion.values[tensor] = value
        sample = conversion.sample_shape(tensor)
        if value.data is None and value.shape != batched(sample, conversion.batch):
            raise TilewrightError("it does not keep samples apart, so the model takes no batch")

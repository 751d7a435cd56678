"""Walking a TFLite model's operators to build the graph."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.fixed_inputs import (
    Fixed,
    as_plain_data,
    check_fixed_names,
    fixed_array,
)
from tilewright.compiler.frontends.common.input_shapes import batched
from tilewright.compiler.frontends.common.refusals import first_few
from tilewright.compiler.frontends.tflite.conversion import Conversion, Run, tensor_quantization
from tilewright.compiler.frontends.tflite.dead_code import without_dead_operators
from tilewright.compiler.frontends.tflite.input_shapes import Shapes, as_batch, input_shapes
from tilewright.compiler.frontends.tflite.model_file import FileTensor, ModelFile
from tilewright.compiler.frontends.tflite.support import check_supported
from tilewright.compiler.frontends.tflite.variables import Variables, assigned_resources
from tilewright.compiler.frontends.tflite.walk import convert_operators
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Graph, by_input_name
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
    model = without_dead_operators(model)
    check_supported(model)
    constants = _under_both_names(fixed or {}, model)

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


def _under_both_names(fixed: Fixed, model: ModelFile) -> Fixed:
    """Samples may hold a fixed input under its tensor's name or the signature's."""
    plain, aliases = as_plain_data(fixed), model.aliases
    repeated = {a for a, name in aliases.items() if a in plain and plain[a] == plain.get(name)}
    own = by_input_name({name: plain[name] for name in plain if name not in repeated}, aliases)
    check_fixed_names(own, model.inputs_by_name)
    return own | {alias: own[name] for alias, name in aliases.items() if name in own}


def _build(model: ModelFile, name: str, shapes: Shapes, batch: int, fixed: Fixed) -> Graph:
    conversion = _walk(model, shapes, fixed, Conversion(_new_run(model, name, 1)))
    if batch != 1:
        single, whole = conversion, Conversion(_new_run(model, name, batch), conversion)
        try:
            conversion = _walk(model, shapes, fixed, whole)
        except TilewrightError as error:
            if not (state := single.run.variables.state_names):
                raise
            raise TilewrightError(
                f"a batch of {batch} needs a stream of the state {first_few(state)} for each "
                f"sample, and that fails at {error}. Leave --batch at 1, and give the samples as "
                "consecutive steps."
            ) from None
    builder, names = conversion.builder, Names()
    for tensor in model.outputs:
        value = conversion.value(tensor)
        if tensor.dtype == "uint8":
            value = builder.apply(Recenter(), value, name=f"{tensor.name}/to_uint8")
        builder.output(names.fresh(tensor.name), value, *_port_quantization(tensor))
    graph = fold_padding(fold_lookups(builder.build())).with_aliases(model.aliases)
    return replace(graph, fixed=as_plain_data(fixed))


def _new_run(model: ModelFile, name: str, batch: int) -> Run:
    builder = GraphBuilder(name)
    return Run(builder, Variables(builder, assigned_resources(model), batch), batch)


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
        conversion.set(tensor, value)
    convert_operators(model, conversion)
    conversion.run.variables.finish_run()
    return conversion

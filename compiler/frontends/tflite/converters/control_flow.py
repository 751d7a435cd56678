"""Loops, which are unrolled, and branches, of which one is chosen. Programs have neither, so every
condition must be known at compile time."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import replace

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.refusals import first_few
from tilewright.compiler.frontends.tflite.conversion import Operand
from tilewright.compiler.frontends.tflite.dead_code import without_dead_operators
from tilewright.compiler.frontends.tflite.layer import Layer, converts
from tilewright.compiler.frontends.tflite.model_file import SUBGRAPH_OPTIONS, ModelFile
from tilewright.compiler.frontends.tflite.walk import call
from tilewright.compiler.graph.ir import Value

_MOST_STEPS = 4096
"""A cell of 25 operators then has about as many nodes as a graph may."""

_MOST_SETTINGS = 8
"""An input with so few integers, or with one number, is a setting that a user could fix."""

_UNKNOWN = {
    "WHILE": (
        "its number of steps",
        "export it with a fixed number of steps, or export its body as a model and call that",
    ),
    "IF": ("its condition", "export the branch that you need as a model of its own"),
}


@converts("IF")
def _if(layer: Layer) -> list[Operand]:
    layer.options_read.update(SUBGRAPH_OPTIONS[layer.kind])
    (condition, *arguments), (then, otherwise) = _operands(layer), layer.source.subgraphs
    branch = then if _holds(layer, condition) else otherwise
    return call(without_dead_operators(branch), arguments, layer.conversion)


@converts("WHILE")
def _while(layer: Layer) -> list[Operand]:
    layer.options_read.update(SUBGRAPH_OPTIONS[layer.kind])
    condition, body = map(without_dead_operators, layer.source.subgraphs)
    # Counting the steps first is quick, so a loop that never ends is refused before it is unrolled.
    variables = layer.conversion.run.variables
    before = dict(variables.current)
    _unrolled(layer, condition, _counting_part(condition, body))
    variables.current = before
    return _unrolled(layer, condition, body)


def _operands(layer: Layer) -> list[Operand]:
    return [layer.operand(index) for index in range(len(layer.source.inputs))]


def _unrolled(layer: Layer, condition: ModelFile, body: ModelFile) -> list[Operand]:
    values, variables = _operands(layer), layer.conversion.run.variables
    for _ in range(_MOST_STEPS + 1):
        before = values, dict(variables.current)
        if not _holds(layer, *call(condition, values, layer.conversion)):
            return values
        values = call(body, values, layer.conversion)
        if (values, variables.current) == before:
            raise TilewrightError(
                "it never ends, as its steps change nothing that its condition reads; export it "
                "with a fixed number of steps"
            )
    raise TilewrightError(
        f"it has not ended after {_MOST_STEPS:,} steps, and no more are unrolled; export it for a "
        "shorter sequence, or export its body as a model and call that"
    )


def _counting_part(condition: ModelFile, body: ModelFile) -> ModelFile:
    """The body, less all that the condition never depends on. Those values pass through it."""
    counted = _positions_read(condition, condition.outputs)
    while True:
        pairs = enumerate(zip(body.inputs, body.outputs, strict=True))
        outputs = tuple(new if n in counted else old for n, (old, new) in pairs)
        part = without_dead_operators(replace(body, outputs=outputs))
        needed = _positions_read(part, [outputs[n] for n in counted])
        if needed <= counted:
            return part
        counted |= needed


def _positions_read(graph: ModelFile, results: Sequence[object]) -> set[int]:
    """Of the inputs that are among these results, or that some operator reads."""
    read = {*results, *(tensor for operator in graph.operators for tensor in operator.inputs)}
    return {position for position, tensor in enumerate(graph.inputs) if tensor in read}


def _holds(layer: Layer, condition: Operand) -> bool:
    """With a batch, a fixed input gives it once for each sample."""
    value = layer.conversion.as_value(condition, layer.name)
    if value.dtype != "bool" or math.prod(value.shape) not in (1, layer.conversion.batch):
        raise TilewrightError("its condition must be one bool; export the model again")
    if value.data is None:
        raise _unknown(layer, value)
    return bool(value.data.all())


def _unknown(layer: Layer, condition: Value) -> TilewrightError:
    """The graph is given up, so it may as well be built to see what the condition depends on."""
    layer.builder.output("condition", condition)
    graph, (what, advice) = layer.builder.build(), _UNKNOWN[layer.kind]
    read = {condition, *(value for node in graph.nodes for value in node.inputs)}
    inputs = [port for port in graph.arguments if port.value in read]
    if graph.state:
        cause = "the state " + first_few([port.name for port, _ in graph.state])
    else:
        cause = "the input " + first_few([port.name for port in inputs])
        if all(_is_a_setting(port.value) for port in inputs):
            flags = " ".join(f"--fix {shlex.quote(f'{port.name}=VALUE')}" for port in inputs)
            advice = f"give that with {flags}"
    return TilewrightError(
        f"{what} must be known at compile time, and depends on {cause}; {advice}"
    )


def _is_a_setting(value: Value) -> bool:
    return math.prod(value.shape) <= (1 if "float" in value.dtype else _MOST_SETTINGS)

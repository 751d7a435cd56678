"""Walking an ONNX graph and handing each node to its handler."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, helper

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.input_shapes import Shapes, build_with_shapes
from tilewright.compiler.frontends.common.refusals import Refusals, malformed_as_error
from tilewright.compiler.frontends.onnx import files
from tilewright.compiler.frontends.onnx.functions import EXPANDED, function_body
from tilewright.compiler.frontends.onnx.handlers import HANDLERS, OnnxEmitter, known
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.graph.passes.simplify import simplify
from tilewright.compiler.quantize.lower import lower_to_int8

OLDEST_OPSET = 7

Scope = MutableMapping[str, Value | None]
"""Values by name. Those that follow from a refused node or tensor are None."""


def import_onnx(
    path: str | Path, *, shapes: Mapping[str, Sequence[int]] | None = None, batch: int = 1
) -> Graph:
    """The model's graph. Layers that it marks as quantised become int8 operators."""
    path = Path(path)
    try:
        with malformed_as_error():
            model = files.read_model(path)
            declared = {_text(each.name): _dimensions(each) for each in _inputs(model.graph)}
            graph = build_with_shapes(
                lambda fixed: _Importer(model, path).graph(fixed), declared, shapes, batch
            )
        return lower_to_int8(simplify(graph))
    except TilewrightError as error:
        raise TilewrightError(f"{path}: {error}") from None


class _Importer:
    def __init__(self, model: onnx.ModelProto, path: Path) -> None:
        self._model, self._folder = model, path.parent
        self._emit = OnnxEmitter(path.stem)
        self._refusals = Refusals()
        versions = {each.domain: each.version for each in model.opset_import}
        self._emit.opset = versions.get("", versions.get("ai.onnx", OLDEST_OPSET))
        if self._emit.opset < OLDEST_OPSET:
            raise TilewrightError(
                f"it uses opset {self._emit.opset} and the oldest supported is {OLDEST_OPSET}; "
                "upgrade it with onnx.version_converter"
            )

    def graph(self, shapes: Shapes) -> Graph:
        graph, scope = self._model.graph, dict[str, Value | None]()
        for each in _inputs(graph):
            name, scope[each.name] = _text(each.name), None
            with self._refusals.collecting("the input", name):
                if not each.type.HasField("tensor_type"):
                    raise TilewrightError("only tensors are supported")
                dtype = self._dtype(each.type.tensor_type.elem_type)
                scope[each.name] = self._emit.input(name, shapes[name], dtype)
        results = self._subgraph(graph, scope)
        self._refusals.advise(
            "The manual's page on models lists what is supported. To cut a model short of the "
            "rest, use onnx.utils.extract_model."
        )
        self._refusals.check()
        for output, value in zip(graph.output, results, strict=True):
            if value is None:
                raise TilewrightError(f"nothing computes the output '{output.name}'")
            self._emit.output(_text(output.name), value)
        return self._emit.build()

    def _dtype(self, code: int) -> str:
        if code in files.HALF_TYPES:
            self._emit.note("16-bit floats are widened: inputs, sums and outputs are float32")
        return files.dtype_of(code)

    def _subgraph(self, graph: onnx.GraphProto, scope: Scope) -> list[Value | None]:
        limits.check_node_count(self._emit.name, len(graph.node))
        outputs = [each.name for each in graph.output]
        nodes, needed = _live(graph.node, outputs)
        for tensor in graph.initializer:
            if tensor.name in needed:
                scope[tensor.name] = None
                if tensor.data_type not in files.DTYPES:
                    with self._refusals.collecting("the tensor", _text(tensor.name)):
                        files.dtype_of(tensor.data_type)
                    continue
                self._dtype(tensor.data_type)
                array = files.read_tensor(tensor, self._folder)
                scope[tensor.name] = self._emit.constant(array, _text(tensor.name))
        for node in nodes:
            name = _text(node.name or node.output[0])
            scope.update(dict.fromkeys(node.output))
            if not _is_supported(node):
                self._refusals.add(_kind(node), name)
                continue
            with self._refusals.collecting(_kind(node), name):
                self._emit.scope = name
                self._node(node, scope, needed)
        return [_look_up(scope, name) for name in outputs]

    def _node(self, node: onnx.NodeProto, scope: Scope, needed: set[str]) -> None:
        kind = _kind(node)
        inputs = [_look_up(scope, name) if name else None for name in node.input]
        if any(name and value is None for name, value in zip(node.input, inputs, strict=True)):
            return
        results: Sequence[Value | None]
        if kind == "If" and inputs[0]:
            branch = "then_branch" if known(inputs[0]).item() else "else_branch"
            results = self._subgraph(helper.get_node_attr_value(node, branch), ChainMap({}, scope))
        elif kind in EXPANDED:
            self._check(node)
            results = self._expand(node, inputs)
        else:
            self._check(node)
            results = self._handle(node, inputs)
        if extra := needed.intersection(node.output[len(results) :]):
            raise TilewrightError(f"its optional output '{min(extra)}' is not supported")
        scope.update(zip(node.output, results, strict=False))

    def _check(self, node: onnx.NodeProto) -> None:
        """Hold a standard operator to its schema, so that handlers can trust attributes' types."""
        if node.domain or node.op_type == "Constant":
            return
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self._emit.opset}
        try:
            onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            # Exporters go on writing Upsample, and runtimes go on reading it.
            if "deprecated" not in str(error):
                raise TilewrightError(str(error).splitlines()[0]) from None

    def _handle(self, node: onnx.NodeProto, inputs: list[Value | None]) -> Sequence[Value]:
        handler = HANDLERS[_kind(node)]
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        self._emit.output_count = len(node.output)
        result = handler(self._emit, *inputs, **attributes)
        return [result] if isinstance(result, Value) else result

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.TENSOR:
                return files.read_tensor(value, self._folder)
            case AttributeProto.STRING:
                return _text(value)
            case AttributeProto.STRINGS:
                return list(map(_text, value))
        return value

    def _expand(self, node: onnx.NodeProto, inputs: list[Value | None]) -> list[Value | None]:
        opset = self._emit.opset
        body = function_body(node, inputs, opset)
        scope: Scope = dict(zip(body.input, inputs, strict=False))
        wanted = [inner for inner, outer in zip(body.output, node.output, strict=False) if outer]
        nodes, needed = _live(body.node, wanted)
        self._emit.opset = next((e.version for e in body.opset_import if not e.domain), opset)
        try:
            for inner in nodes:
                inner.input[:] = [name if scope.get(name) else "" for name in inner.input]
                if not _is_supported(inner):
                    raise TilewrightError(f"with these attributes it needs {_kind(inner)}")
                self._node(inner, scope, needed)
        finally:
            self._emit.opset = opset
        return [scope.get(name) for name in body.output]


def _text(field: str | bytes) -> str:
    """Protobuf hands over a name that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _kind(node: onnx.NodeProto) -> str:
    domain, op_type = _text(node.domain), _text(node.op_type)
    return op_type if domain in ("", "ai.onnx") else f"{domain}.{op_type}"


def _is_supported(node: onnx.NodeProto) -> bool:
    return (kind := _kind(node)) in HANDLERS or kind in EXPANDED or kind == "If"


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs."""
    stored = {tensor.name for tensor in graph.initializer}
    return [each for each in graph.input if each.name not in stored]


def _look_up(scope: Scope, name: str) -> Value | None:
    if name not in scope:
        raise TilewrightError(f"'{name}' is used before anything computes it")
    return scope[name]


def _dimensions(value: onnx.ValueInfoProto) -> list[int | str] | None:
    if value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
        return None
    dimensions = value.type.tensor_type.shape.dim
    return [each.dim_value if each.dim_value > 0 else _text(each.dim_param) for each in dimensions]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield from (each.name for each in attribute.g.output)
            for inner in attribute.g.node:
                yield from _reads(inner)


def _live(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs need, producers first, and the names that are read."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needed, entered, ordered = set(outputs), set(), []
    for name in (pending := list(needed)):
        if name in producers and producers[name] not in entered:
            entered.add(producers[name])
            fresh = set(_reads(nodes[producers[name]])) - needed
            needed |= fresh
            pending += fresh
    # The standard asks for sorted nodes, but converters that insert casts do not all comply.
    stack, entered = [(index, False) for index in sorted(entered, reverse=True)], set()
    while stack:
        index, expanded = stack.pop()
        if expanded:
            ordered.append(nodes[index])
        elif index not in entered:
            entered.add(index)
            stack.append((index, True))
            stack += [(producers[n], False) for n in _reads(nodes[index]) if n in producers]
    return ordered, needed

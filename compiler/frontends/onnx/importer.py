"""Walking an ONNX graph and handing each node to its handler."""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, helper

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.fixed_inputs import Fixed, check_fixed_names, fixed_array
from tilewright.compiler.frontends.common.input_shapes import (
    Declared,
    Shapes,
    build_with_shapes,
    resolve_shapes,
)
from tilewright.compiler.frontends.common.refusals import Refusals, malformed_as_error
from tilewright.compiler.frontends.onnx import advice, files, fixed_sizes, opsets
from tilewright.compiler.frontends.onnx.functions import EXPANDED, function_body
from tilewright.compiler.frontends.onnx.handlers import (
    HANDLERS,
    OnnxEmitter,
    UnknownValueError,
    known,
)
from tilewright.compiler.frontends.onnx.liveness import live_nodes
from tilewright.compiler.frontends.onnx.local_functions import inline_functions
from tilewright.compiler.frontends.onnx.padded_rows import PaddedRows, PaddingSeenError
from tilewright.compiler.frontends.onnx.unrolling import Scope, Unroller
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.passes.simplify import simplify
from tilewright.compiler.quantize.lower import lower_to_integers

Initializer = Any
"""A `TensorProto` or a `SparseTensorProto`."""

CONTROL_FLOW = ("If", "Loop", "Scan")


def import_onnx(
    path: str | Path,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch: int = 1,
    fixed: Fixed | None = None,
) -> Graph:
    """The model's graph. Layers that it marks as quantised become int8 operators, and the `fixed`
    inputs become constants."""
    path = Path(path)
    try:
        with malformed_as_error():
            stored = files.read_model(path)
            model = inline_functions(stored)
            declared = {_text(each.name): _dimensions(each) for each in _inputs(model.graph)}
            check_fixed_names(fixed or {}, declared)
            importer = partial(_Importer, model, path, fixed or {})
            _check_fixed_sizes(model, importer, declared, resolve_shapes(declared, shapes or {}))
            graph = build_with_shapes(
                lambda sizes: importer().graph(sizes, stored, batch), declared, shapes, batch
            )
        return lower_to_integers(simplify(graph))
    except TilewrightError as error:
        raise TilewrightError(f"{path}: {error}") from None


def _check_fixed_sizes(
    model: onnx.ModelProto, importer: Callable[[], "_Importer"], declared: Declared, shapes: Shapes
) -> None:
    own = fixed_sizes.with_fixed_sizes(declared, shapes)
    changes = [
        f"'{name}' is fixed at {list(own[name])}" for name in own if own[name] != shapes[name]
    ]
    if changes:
        nodes, _ = live_nodes(model.graph.node, [each.name for each in model.graph.output])
        fixed, resized = (importer().values(each) for each in (own, shapes))
        fixed_sizes.check_no_size_is_built_in(nodes, fixed, resized, ", ".join(changes))


class _Importer:
    def __init__(self, model: onnx.ModelProto, path: Path, fixed: Fixed) -> None:
        self._model, self._folder, self._fixed = model, path.parent, fixed
        self._emit = OnnxEmitter(path.stem)
        self._refusals, self._rows = Refusals(), PaddedRows(self._emit)
        self._unroller = Unroller(self._emit, self._rows, self._subgraph)
        self._emit.opset = opsets.standard_opset(model)
        self._opsets = opsets.versions(model)

    def graph(self, shapes: Shapes, stored: onnx.ModelProto, batch: int) -> Graph:
        """Advice is in terms of the `stored` model, whose functions are not inlined."""
        scope = self.values(shapes)
        for output in self._model.graph.output:
            # One that is refused counts as lost, so that the advice cuts the model before it.
            value, scope[output.name] = scope[output.name], None
            with self._collecting("the output", _text(output.name)):
                self._rows.check_output(value)
                scope[output.name] = value
        self._refusals.advise(*advice.for_cutting(stored.graph, scope))
        self._refusals.check()
        outputs = {}
        for output in self._model.graph.output:
            value = scope[output.name]
            if value is None:
                raise TilewrightError(f"nothing computes the output '{output.name}'")
            self._emit.output(_text(output.name), value)
            outputs[_text(output.name)] = value
        self._rows.add_lengths(outputs)
        graph = self._emit.build()
        if batch > 1 and any(port.length_of for port in graph.outputs):
            raise TilewrightError(
                "NonMaxSuppression lists the boxes of all its images together, so --batch cannot "
                "keep samples apart; give the number of images with --shape instead"
            )
        return graph

    def values(self, shapes: Shapes) -> Scope:
        scope: Scope = {}
        for each in _inputs(self._model.graph):
            name, scope[each.name] = _text(each.name), None
            with self._refusals.collecting("the input", name):
                if not each.type.HasField("tensor_type"):
                    raise TilewrightError("only tensors are supported")
                dtype = self._emit.dtype(each.type.tensor_type.elem_type)
                if name not in self._fixed:
                    scope[each.name] = self._emit.input(name, shapes[name], dtype)
            if name in self._fixed and each.type.tensor_type.elem_type in files.DTYPES:
                scope[each.name] = self._fixed_input(each, shapes[name])
        self._subgraph(self._model.graph, scope)
        return scope

    def _fixed_input(self, declared: onnx.ValueInfoProto, shape: tuple[int, ...]) -> Value:
        name, dtype = _text(declared.name), files.dtype_of(declared.type.tensor_type.elem_type)
        match _dimensions(declared):
            case [int(length)]:  # a list of settings, which all the samples of a batch share
                shape = (length,)
        limits.check_tensor(name, shape, dtype)
        return self._emit.constant(fixed_array(name, self._fixed[name], shape, dtype), name)

    def _subgraph(self, graph: onnx.GraphProto, scope: Scope) -> list[Value | None]:
        limits.check_node_count(self._emit.name, len(graph.node))
        outputs = [each.name for each in graph.output]
        nodes, needed = live_nodes(graph.node, outputs)
        for name, tensor in _initializers(graph):
            if name in needed:
                scope[name] = self._initializer(_text(name), tensor)
        for node in nodes:
            name = _text(node.name or node.output[0])
            scope.update(dict.fromkeys(node.output))
            if not _is_supported(node):
                self._refusals.add(_kind(node), name)
                self._refusals.advise(*advice.for_operator(_kind(node)))
                continue
            with self._collecting(_kind(node), name):
                self._emit.scope, self._emit.origin = name, _kind(node)
                opsets.check_version(node, self._opsets)
                self._node(node, scope, needed)
        return [_look_up(scope, name) for name in outputs]

    @contextmanager
    def _collecting(self, kind: str, name: str) -> Iterator[None]:
        """Records a refusal, with any advice that its cause calls for."""
        with self._refusals.collecting(kind, name):
            try:
                yield
            except UnknownValueError as error:
                inputs = self._emit.inputs_behind(error.value)
                self._refusals.advise(*advice.for_unknown_value(inputs))
                raise
            except PaddingSeenError:
                self._refusals.advise(advice.FOR_CHOSEN_BOXES)
                raise

    def _initializer(self, name: str, tensor: Initializer) -> Value | None:
        is_sparse = isinstance(tensor, onnx.SparseTensorProto)
        code = tensor.values.data_type if is_sparse else tensor.data_type
        with self._refusals.collecting("the tensor", name):
            self._emit.dtype(code)
        if code not in files.DTYPES:
            return None
        read = files.read_sparse_tensor if is_sparse else files.read_tensor
        return self._emit.constant(read(tensor, self._folder), name)

    def _node(self, node: onnx.NodeProto, scope: Scope, needed: set[str]) -> None:
        kind = _kind(node)
        inputs = [_look_up(scope, name) if name else None for name in node.input]
        if any(name and value is None for name, value in zip(node.input, inputs, strict=True)):
            return
        results: Sequence[Value | None]
        if kind == "If" and inputs[0]:
            self._rows.check_none_in(inputs)
            branch = "then_branch" if known(inputs[0]).item() else "else_branch"
            results = self._subgraph(helper.get_node_attr_value(node, branch), ChainMap({}, scope))
        elif kind in ("Loop", "Scan"):
            results = self._unroller.unroll(node, inputs, scope, needed)
        elif kind in EXPANDED:
            self._check(node)
            self._rows.check_none_in(inputs)
            results = self._expand(node, inputs)
        else:
            self._check(node)
            results = self._handle(node, inputs)
        if extra := needed.intersection(node.output[len(results) :]):
            raise TilewrightError(f"its optional output '{min(extra)}' is not supported")
        scope.update(zip(node.output, results, strict=False))

    def _check(self, node: onnx.NodeProto) -> None:
        """Hold a standard operator to its schema, so that handlers can trust attributes' types."""
        if opsets.plain_domain(node.domain) or node.op_type == "Constant":
            return
        node.domain = ""  # the only name that the checker knows it by
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": self._emit.opset}
        try:
            onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            # Exporters go on writing Upsample, and runtimes go on reading it.
            if "deprecated" not in str(error):
                raise TilewrightError(str(error).splitlines()[0]) from None

    def _handle(self, node: onnx.NodeProto, inputs: list[Value | None]) -> Sequence[Value]:
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        self._emit.output_count = len(node.output)
        return self._rows.handle(_kind(node), inputs, attributes)

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        match attribute.type:
            case AttributeProto.TENSOR:
                return files.read_tensor(value, self._folder)
            case AttributeProto.SPARSE_TENSOR:
                return files.read_sparse_tensor(value, self._folder)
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
        nodes, needed = live_nodes(body.node, wanted)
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
    kind = f"{domain}.{op_type}" if opsets.plain_domain(domain) else op_type
    # Calls of the model's own overloads are inlined, so any that is left has no definition.
    return f"{kind}:{_text(node.overload)}" if node.overload else kind


def _is_supported(node: onnx.NodeProto) -> bool:
    return (kind := _kind(node)) in HANDLERS or kind in EXPANDED or kind in CONTROL_FLOW


def _initializers(graph: onnx.GraphProto) -> list[tuple[str, Initializer]]:
    dense = [(tensor.name, tensor) for tensor in graph.initializer]
    return [*dense, *((tensor.values.name, tensor) for tensor in graph.sparse_initializer)]


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old exporters list the weights among the inputs."""
    stored = {name for name, _ in _initializers(graph)}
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

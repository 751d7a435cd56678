"""Replacing each call of a model's own functions with the function's body.

onnx's inliner does the copying and renaming. It drops the defaults of attributes, and leaves alone
a function that imports another opset than the model, so both are settled before it runs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import onnx
import onnx.inliner
from onnx import AttributeProto, FunctionProto, NodeProto

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.onnx import opsets
from tilewright.compiler.graph import limits


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    if not model.functions:
        return model
    prepared = onnx.ModelProto()
    prepared.CopyFrom(model)
    calls = _Calls(prepared)
    calls.complete(prepared.graph.node, frozenset(), ())
    del prepared.functions[:]
    prepared.functions.extend(variant.function for variant in calls.variants.values())
    try:
        return onnx.inliner.inline_local_functions(prepared)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise TilewrightError(f"its functions cannot be inlined: {error}") from None


class _FunctionId(NamedTuple):
    domain: str
    name: str
    overload: str


class _Variant(NamedTuple):
    function: FunctionProto
    inlined_nodes: int


class _Calls:
    """Gives every call the defaults of the attributes that it leaves out.

    A body may hand its own attribute on to another function. Whether that call then needs a default
    depends on what the body's caller gave, so a function has a variant for each set of given names.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._functions = {_FunctionId(f.domain, f.name, f.overload): f for f in model.functions}
        self.variants: dict[tuple[_FunctionId, frozenset[str]], _Variant] = {}

    def complete(
        self, nodes: Sequence[NodeProto], given: frozenset[str], callers: tuple[_FunctionId, ...]
    ) -> int:
        """Complete the calls in a body whose `given` attributes have values, and count the nodes
        that inlining will make of it."""
        count = 0
        for node in _with_subgraphs(nodes):
            for attribute in list(node.attribute):
                if callers and attribute.ref_attr_name and attribute.ref_attr_name not in given:
                    node.attribute.remove(attribute)
            called = _FunctionId(node.domain, node.op_type, node.overload)
            if called in self._functions:
                count += self._complete_call(node, called, callers)
            count += 1
            limits.check_node_count(self._model.graph.name, count)
        return count

    def _complete_call(
        self, node: NodeProto, called: _FunctionId, callers: tuple[_FunctionId, ...]
    ) -> int:
        if called in callers:
            raise TilewrightError(
                f"its function '{called.name}' calls itself, which ONNX forbids; export it again"
            )
        original, stated = self._functions[called], {each.name for each in node.attribute}
        node.attribute.extend(each for each in original.attribute_proto if each.name not in stated)
        given = frozenset(each.name for each in node.attribute)
        if (called, given) not in self.variants:
            function = FunctionProto()
            function.CopyFrom(original)
            self._share_opsets(function)
            count = self.complete(function.node, given, (*callers, called))
            function.overload = str(len(self.variants))
            self.variants[called, given] = _Variant(function, count)
        variant = self.variants[called, given]
        node.overload = variant.function.overload
        return variant.inlined_nodes

    def _share_opsets(self, function: FunctionProto) -> None:
        """Move a function to the model's opsets, if its operators mean the same in them."""
        for imported in function.opset_import:
            domain, own = opsets.plain_domain(imported.domain), imported.version
            shared = opsets.versions(self._model).get(domain)
            if shared is None:
                self._model.opset_import.append(imported)
                continue
            imported.version = shared
            for node in _with_subgraphs(function.node):
                is_standard = not domain and not opsets.plain_domain(node.domain)
                if is_standard and opsets.differs_between(node.op_type, own, shared):
                    raise TilewrightError(
                        f"its function '{function.name}' uses {node.op_type} of opset {own}, which "
                        f"differs in the model's opset {shared}; export it with one opset"
                    )


def _with_subgraphs(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """A node comes before its subgraphs are looked at, so it may be given more meanwhile."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _with_subgraphs(attribute.g.node)

"""Walking an exported program and handing each node to its handler."""

import json
import math
import operator
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.emitter import Emitter
from tilewright.compiler.frontends.common.input_shapes import Shapes, build_with_shapes
from tilewright.compiler.frontends.common.refusals import Refusals, malformed_as_error
from tilewright.compiler.frontends.torch.archive import Archive, dtype_of
from tilewright.compiler.frontends.torch.handlers import HANDLERS, VIEWS
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.graph.passes.simplify import simplify

Json = Any

_PLACEMENT = {"device", "layout", "memory_format", "non_blocking", "pin_memory"}
_CHECKS = ("_assert", "sym_constrain")
_ON_SIZES = {
    "_operator.add": operator.add, "_operator.sub": operator.sub, "_operator.mul": operator.mul,
    "_operator.floordiv": operator.floordiv, "_operator.truediv": operator.truediv,
    "_operator.mod": operator.mod, "_operator.neg": operator.neg, "_operator.eq": operator.eq,
    "_operator.ne": operator.ne, "_operator.le": operator.le, "_operator.lt": operator.lt,
    "_operator.ge": operator.ge, "_operator.gt": operator.gt, "math.trunc": math.trunc,
    "torch.sym_float": float, "torch.sym_int": int, "torch.sym_max": max, "torch.sym_min": min,
}  # fmt: skip


def import_pt2(
    path: str | Path, *, shapes: Mapping[str, Sequence[int]] | None = None, batch: int = 1
) -> Graph:
    """The graph of a file that `torch.export.save` wrote."""
    try:
        return import_archive(Path(path), Path(path).stem, shapes, batch)
    except TilewrightError as error:
        raise TilewrightError(f"{path}: {error}") from None


def import_archive(
    file: Path | IO[bytes], name: str, shapes: Mapping[str, Sequence[int]] | None, batch: int
) -> Graph:
    with malformed_as_error(), closing(Archive(file)) as archive:
        module = archive.program()["graph_module"]
        tensors = module["graph"]["tensor_values"]
        declared = {
            each: [size.get("as_int") or _symbol(size) for size in tensors[each]["sizes"]]
            for each in _user_tensors(module["signature"]["input_specs"], "user_input")
        }
        graph = build_with_shapes(
            lambda fixed: _Importer(archive, module, name).graph(fixed), declared, shapes, batch
        )
    return simplify(graph)


def operator_name(target: str) -> str | None:
    """The key of the handler for a target such as `aten.add_.Tensor`, if there is one."""
    name, _, overload = target.removeprefix("torch.ops.").removeprefix("aten.").partition(".")
    name = name if name.endswith("__") else name.removesuffix("_")
    return next((key for key in (f"{name}.{overload}", name) if key in HANDLERS), None)


class _Importer:
    def __init__(self, archive: Archive, module: Json, name: str) -> None:
        self._archive, self._module = archive, module
        self._emit, self._refusals = Emitter(name), Refusals()
        self._values: dict[str, Any] = {}  # what follows from a refusal is absent
        self._sharing: dict[str, list[str]] = {}  # the names that may share a tensor's memory
        self._overwritten: set[str] = set()

    def graph(self, shapes: Shapes) -> Graph:
        graph, signature = self._module["graph"], self._module["signature"]
        limits.check_node_count(self._emit.name, len(graph["nodes"]))
        for spec in signature["input_specs"]:
            ((kind, fields),) = spec.items()
            if kind in ("parameter", "buffer", "tensor_constant"):
                with self._refusals.collecting("the tensor", name := fields[f"{kind}_name"]):
                    array = self._archive.tensor(name)
                    self._values[fields["arg"]["name"]] = self._emit.constant(array, name)
        for name, shape in shapes.items():
            with self._refusals.collecting("the input", name):
                dtype = dtype_of(graph["tensor_values"][name]["dtype"])
                self._values[name] = self._emit.input(name, shape, dtype)
        for node in graph["nodes"]:
            self._node(node)
        self._refusals.advise(
            "The manual's page on models lists what is supported. Saving the program after "
            "run_decompositions() turns most other operators into those."
        )
        self._refusals.check()
        results = _user_tensors(signature["output_specs"], "user_output")
        for name, result in zip(self._output_names(len(results)), results, strict=True):
            self._emit.output(name, self._read(result))
        return self._emit.build()

    def _output_names(self, count: int) -> list[str]:
        """The keys, if the module returns a dictionary of tensors."""
        layout = json.loads(self._module["module_call_graph"][0]["signature"]["out_spec"])[1]
        keys = json.loads(layout["context"]) if str(layout["context"]).startswith("[") else []
        if len(keys) == count and all(isinstance(key, str) for key in keys):
            return list(keys)
        return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]

    def _node(self, node: Json) -> None:
        target = node["target"].removeprefix("torch.ops.")
        outputs = [name for output in node["outputs"] for name in _names(output)]
        if not outputs or target.removeprefix("aten.").startswith(_CHECKS):
            return
        # The innermost module's path is the name that its author knows the layer by.
        stack = node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
        self._emit.scope = stack[1] if stack[1:] and stack[1] else outputs[0]
        key = operator_name(target)
        if key is None and target not in _ON_SIZES:
            self._refusals.add(target, self._emit.scope)
            return
        given = {
            each["name"]: each["arg"] for each in node["inputs"] if each["name"] not in _PLACEMENT
        }
        if any(name not in self._values for each in given.values() for name in _names(each)):
            return
        with self._refusals.collecting(target, self._emit.scope):
            arguments = {name: self._argument(each) for name, each in given.items()}
            if key is None:
                result = _ON_SIZES[target](*arguments.values())  # type: ignore[operator]
            else:
                first = next(iter(arguments))
                result = HANDLERS[key](self._emit, arguments.pop(first), **arguments)
                self._track_memory(target, key, _names(given[first]), outputs)
            results = result if isinstance(result, list | tuple) else [result]
            for name, value in zip(outputs, results, strict=False):
                if isinstance(value, Value):
                    code = self._module["graph"]["tensor_values"][name]["dtype"]
                    value = self._emit.cast(value, dtype_of(code))
                self._values[name] = value
            self._values.update(dict.fromkeys(outputs[len(results) :]))

    def _track_memory(self, target: str, key: str, first: list[str], outputs: list[str]) -> None:
        """An in-place operator's result takes over from its argument, but not from other views."""
        name = target.split(".")[1]
        in_place = name.endswith("_") and not name.endswith("__")
        tensors = self._module["graph"]["tensor_values"]
        converts = key in ("to", "type_as") and (
            tensors[first[0]]["dtype"] != tensors[outputs[0]]["dtype"]
        )
        if first and (in_place or (key in VIEWS and not converts)):
            sharing = self._sharing.setdefault(first[0], first[:1])
            if in_place and key not in VIEWS:
                self._overwritten.update(sharing)
                sharing.clear()
            sharing += outputs
            self._sharing.update(dict.fromkeys(outputs, sharing))

    def _read(self, name: str) -> Any:
        if name in self._overwritten:
            raise TilewrightError(
                f"it reads '{name}', which was changed in place through a view; "
                "save the program after run_decompositions()"
            )
        if self._values[name] is None:
            raise TilewrightError(f"it reads '{name}', an extra result that is not supported")
        return self._values[name]

    def _argument(self, argument: Json) -> Any:
        ((kind, content),) = argument.items()
        match kind:
            case "name" | "as_name":
                return self._read(content)
            case "as_none":
                return None
            case "as_scalar_type":
                return dtype_of(content)
            case "as_float":
                return float(content)  # infinities are spelt out
            case "as_floats":
                return list(map(float, content))
        if isinstance(content, list):
            return [self._argument(each) if isinstance(each, dict) else each for each in content]
        return self._argument(content) if isinstance(content, dict) else content


def _names(argument: Json) -> list[str]:
    """The values that an argument refers to."""
    if isinstance(argument, list):
        return [name for each in argument for name in _names(each)]
    if not isinstance(argument, dict):
        return []
    ((kind, content), *_) = argument.items()
    return [content] if kind in ("name", "as_name") else _names(content)


def _user_tensors(specs: Json, kind: str) -> list[str]:
    arguments = (spec[kind]["arg"] for spec in specs if kind in spec)
    return [argument["as_tensor"]["name"] for argument in arguments if "as_tensor" in argument]


def _symbol(size: Json) -> str:
    """The name of a dynamic dimension, or nothing if it is a formula."""
    text = size["as_expr"]["expr_str"]
    return str(text.split("'")[1]) if text.startswith("Symbol(") else ""

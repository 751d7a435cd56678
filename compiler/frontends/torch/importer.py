"""Walking an exported program and handing each node to its handler."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import numpy as np

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.emitter import WIDENED_NOTE, Emitter
from tilewright.compiler.frontends.common.fixed_inputs import Fixed, check_fixed_names, fixed_array
from tilewright.compiler.frontends.common.input_shapes import (
    Shapes,
    build_with_shapes,
    resolve_shapes,
)
from tilewright.compiler.frontends.common.refusals import Refusals, malformed_as_error
from tilewright.compiler.frontends.torch.archive import HALF_TYPES, Archive, dtype_of
from tilewright.compiler.frontends.torch.formulas import FUNCTIONS
from tilewright.compiler.frontends.torch.handlers import HANDLERS, operator_name
from tilewright.compiler.frontends.torch.mutation import Memory
from tilewright.compiler.frontends.torch.program import (
    Json,
    names_in,
    stored_tensors,
    target_of,
    user_arguments,
    user_tensors,
)
from tilewright.compiler.frontends.torch.sizes import ExportedSizes
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.ops.elementwise import Dequantize, DequantizeChannels
from tilewright.compiler.passes.simplify import simplify
from tilewright.compiler.quantize.lower import lower_to_integers

PLACEMENT = frozenset({"device", "layout", "memory_format", "non_blocking", "pin_memory"})
"""Arguments that say where and how a result is stored, and not what it is."""

_WITHOUT_EFFECT = ("aten._assert", "aten._print", "aten.sym_constrain")
_CONVERSIONS = ("_to_copy", "to", "type_as")
_FOR_TRAINING = ("loss_output", "gradient_to_parameter", "gradient_to_user_input")
_NUMBERS = ("as_sym_int", "as_sym_float", "as_sym_bool")
_UNREAD_ARGUMENTS = {
    "as_complex": "complex numbers",
    "as_custom_obj": "custom objects",
    "as_graph": "graphs",
    "as_operator": "operators",
    "as_string_to_argument": "dictionaries",
}
_DECOMPOSE = (
    "Save the program after run_decompositions(), which rewrites most operators as supported ones."
)
_PASS_RANDOM_NUMBERS = (
    "It needs random numbers. Pass uniform ones, u in [0, 1), as an argument of forward, and draw "
    "with: sums = p.cumsum(-1); (sums <= u * sums[..., -1:]).sum(-1)"
)
_CONTROL_FLOW = tuple(f"higher_order.{name}" for name in ("cond", "map", "scan", "while_loop"))
_UNROLL = (
    "Loops and branches must be settled at compile time. Write them in plain Python, on numbers "
    "that are not tensors, or export the body as a model and call that from your own code."
)
_WHOLE_STATE = (
    "Save the program after run_decompositions(), and let no two buffers that change share memory."
)


def import_pt2(
    path: str | Path,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch: int = 1,
    fixed: Fixed | None = None,
) -> Graph:
    """The graph of a file that `torch.export.save` wrote."""
    try:
        return import_archive(Path(path), Path(path).stem, shapes or {}, batch, fixed or {})
    except TilewrightError as error:
        raise TilewrightError(f"{path}: {error}") from None


def import_archive(
    file: Path | IO[bytes], name: str, shapes: Mapping[str, Sequence[int]], batch: int, fixed: Fixed
) -> Graph:
    with malformed_as_error(), closing(Archive(file)) as archive:
        program = archive.program()
        sizes = ExportedSizes(program)
        declared = sizes.declared(shapes)
        check_fixed_names(fixed, declared)

        def build(sized: Shapes) -> Graph:
            streams = 1 if sized == resolve_shapes(declared, shapes) else batch
            importer = _Importer(archive, program, name, sizes.problem(sized) is None)
            return importer.graph(sized, fixed, streams)

        graph = simplify(build_with_shapes(build, declared, shapes, batch, sizes.problem))
    is_quantized = any(isinstance(n.op, Dequantize | DequantizeChannels) for n in graph.nodes)
    return lower_to_integers(graph) if is_quantized else graph


class _Importer:
    def __init__(self, archive: Archive, program: Json, name: str, is_as_exported: bool) -> None:
        """A batch may take the sizes beyond those of the export, and its checks then lapse."""
        self._archive, self._module = archive, program["graph_module"]
        self._tensors = self._module["graph"]["tensor_values"]
        self._is_as_exported = is_as_exported
        self._is_decomposed = "TRAINING" not in program.get("verifiers", ["TRAINING"])
        self._emit, self._refusals = Emitter(name), Refusals()
        self._values: dict[str, Any] = {}  # what follows from a refusal is absent
        self._memory = Memory(self._module, archive.storage_of)

    def graph(self, shapes: Shapes, fixed: Fixed, streams: int) -> Graph:
        """Each of the `streams` in a batch gets its own copy of the state."""
        nodes = self._module["graph"]["nodes"]
        limits.check_node_count(self._emit.name, len(nodes))
        changes = self._changes()
        for name, (_, stored_name) in stored_tensors(self._module).items():
            with self._refusals.collecting("the tensor", stored_name):
                array = self._archive.tensor(stored_name)
                if name in changes and array.size:
                    initial = np.concatenate([array] * streams) if array.ndim else array
                    self._values[name] = self._emit.state(stored_name, initial)
                else:
                    self._values[name] = self._emit.constant(array, stored_name)
        for name, shape in shapes.items():
            with self._refusals.collecting("the input", name):
                dtype = dtype_of(self._tensors[name]["dtype"])
                if name in fixed:
                    array = fixed_array(name, fixed[name], shape, dtype)
                    self._values[name] = self._emit.constant(array, name)
                else:
                    self._values[name] = self._emit.input(name, shape, dtype)
        self._check_signature()
        for node in nodes:
            self._node(node)
            self._memory.track(node)
        self._refusals.check()
        results = user_tensors(self._module, "output")
        for name, result in zip(self._output_names(len(results)), results, strict=True):
            self._emit.output(name, self._read(result))
        return self._with_updates(changes)

    def _changes(self) -> dict[str, str | None]:
        memory = Memory(self._module, self._archive.storage_of)
        for node in self._module["graph"]["nodes"]:
            memory.track(node)
        return memory.changes()

    def _with_updates(self, changes: Mapping[str, str | None]) -> Graph:
        """A change that cannot be followed matters only if a later run would see it."""
        lost = set()
        for name, latest in changes.items():
            if (state := self._values[name]).data is not None:
                continue
            if latest is None:
                lost.add(state)
            else:
                new = self._emit.expand(
                    self._emit.cast(self._read(latest), state.dtype), state.shape
                )
                self._emit.update(state, new)
        graph = self._emit.build()
        for port in graph.inputs:
            if port.value in lost:
                self._refusals.add("the state", port.name, "it is changed through a view")
                self._refusals.advise(_WHOLE_STATE)
        self._refusals.check()
        return graph

    def _check_signature(self) -> None:
        nodes = self._module["graph"]["nodes"]
        read = names_in([each["arg"] for node in nodes for each in node["inputs"]])
        for argument in user_arguments(self._module, "input"):
            for name in names_in([argument.get(kind) for kind in _NUMBERS]):
                if name in read:
                    cause = "it is a dynamic number; pass a tensor, or export it as a constant"
                    self._refusals.add("the input", name, cause)
        for spec in self._module["signature"]["output_specs"]:
            for kind in set(spec).intersection(_FOR_TRAINING):
                cause = "it is for training; export the forward pass alone"
                self._refusals.add("the output", spec[kind]["arg"]["name"], cause)

    def _output_names(self, count: int) -> list[str]:
        """The keys, if the module returns a dictionary of tensors."""
        layout = json.loads(self._module["module_call_graph"][0]["signature"]["out_spec"])[1]
        keys = json.loads(layout["context"]) if str(layout["context"]).startswith("[") else []
        only_tensors = len(user_arguments(self._module, "output")) == count
        if only_tensors and len(keys) == count and all(isinstance(key, str) for key in keys):
            return list(keys)
        return ["output"] if count == 1 else [f"output_{index}" for index in range(count)]

    def _node(self, node: Json) -> None:
        target, outputs = target_of(node), names_in(node["outputs"])
        # The innermost module's path is the name that its author knows the layer by.
        stack = node["metadata"].get("nn_module_stack", "").rpartition(";")[2].split(",")
        own_name = outputs[0] if outputs else node.get("name") or target
        self._emit.scope = stack[1] if stack[1:] and stack[1] else own_name
        self._emit.origin = ".".join(target.split(".")[:2])  # without its overload
        given = {
            each["name"]: each["arg"] for each in node["inputs"] if each["name"] not in PLACEMENT
        }
        if target.startswith(_WITHOUT_EFFECT):
            self._check_assertion(target, given)
            return
        key = operator_name(target)
        if key is None and target not in FUNCTIONS:
            self._refusals.add(target, self._emit.scope)
            if target.startswith("aten.multinomial"):
                self._refusals.advise(_PASS_RANDOM_NUMBERS)
            elif target.startswith(_CONTROL_FLOW):
                self._refusals.advise(_UNROLL)
            elif not self._is_decomposed:
                self._refusals.advise(_DECOMPOSE)
            return
        if not outputs or any(name not in self._values for name in names_in([*given.values()])):
            return
        with self._refusals.collecting(target, self._emit.scope):
            arguments = {name: self._argument(each) for name, each in given.items()}
            if key is None:
                result = FUNCTIONS[target](*map(_number, arguments.values()))
            else:
                first = next(iter(arguments))
                result = HANDLERS[key](self._emit, arguments.pop(first), **arguments)
                if key in _CONVERSIONS:
                    self._note_lost_rounding(names_in(given[first])[0], outputs[0])
            results = result if isinstance(result, list | tuple) else [result]
            for name, value in zip(outputs, results, strict=False):
                self._values[name] = self._as_recorded(name, value)
            self._values.update(dict.fromkeys(outputs[len(results) :]))

    def _check_assertion(self, target: str, given: dict[str, Json]) -> None:
        """Those about sizes are settled now. Those about data change no result, and are dropped."""
        if not (target.startswith("aten._assert_scalar") and self._is_as_exported):
            return
        if any(self._values.get(name) is False for name in names_in(given["self"])):
            cause = f"it fails at these sizes: {self._argument(given['assert_msg'])}"
            self._refusals.add("the assertion", self._emit.scope, cause)
            self._refusals.advise("Give sizes that meet it with --shape.")

    def _note_lost_rounding(self, source: str, result: str) -> None:
        before, after = (self._tensors[name]["dtype"] for name in (source, result))
        if after in HALF_TYPES and before != after and "float" in dtype_of(before):
            self._emit.note(WIDENED_NOTE)

    def _as_recorded(self, name: str, value: Any) -> Any:
        """A result in the type that the program records. The recorded shape checks the handler."""
        if not isinstance(value, Value):
            return value
        recorded = [size.get("as_int") for size in self._tensors[name]["sizes"]]
        if self._is_as_exported and None not in recorded and list(value.shape) != recorded:
            raise TilewrightError(
                f"with these arguments it is not supported: PyTorch gives the shape {recorded}, "
                f"and Tilewright would give {list(value.shape)}"
            )
        return self._emit.cast(value, dtype_of(self._tensors[name]["dtype"]))

    def _read(self, name: str) -> Any:
        if name in self._memory.overwritten:
            raise TilewrightError(
                f"it reads '{name}', which was changed in place through a view; "
                "save the program after run_decompositions()"
            )
        if self._values[name] is None:
            raise TilewrightError(f"it reads '{name}', an extra result that is not supported")
        return self._values[name]

    def _argument(self, argument: Json) -> Any:
        ((kind, content),) = argument.items()
        if kind in _UNREAD_ARGUMENTS:
            raise TilewrightError(f"{_UNREAD_ARGUMENTS[kind]} are not supported as arguments")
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


def _number(argument: Any) -> float:
    if not isinstance(argument, int | float):
        raise TilewrightError("it must be given numbers")
    return argument

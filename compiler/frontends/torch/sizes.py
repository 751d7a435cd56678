"""The input sizes that a program was exported for.

Tracing writes every size that it takes for fixed into the graph, and follows one side of each test
of a size. So the graph is only right within the fixed sizes, ranges and guards that it records.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from tilewright.compiler.frontends.common.input_shapes import Declared, Shapes, check_given
from tilewright.compiler.frontends.torch.formulas import FormulaError, symbols_of, value_of
from tilewright.compiler.frontends.torch.program import Json, user_tensors

_TRACED_MINIMUM = 2
"""Tracing gives every dynamic size this lower bound, which PyTorch itself does not enforce."""
_ABOUT_MEMORY = (".stride()", ".storage_offset()")
_REEXPORT = "export it again at that size, or with dynamic_shapes that cover it"

Dimension = int | str
"""A fixed size, or SymPy's text for a dynamic one."""


class ExportedSizes:
    def __init__(self, program: Json) -> None:
        self._module = program["graph_module"]
        self._ranges, self._guards = program["range_constraints"], program.get("guards_code", [])
        self._dimensions: dict[str, list[Dimension]] = {}
        self._example: dict[str, tuple[int | None, ...]] = {}
        for name in user_tensors(self._module, "input"):
            sizes = self._module["graph"]["tensor_values"][name]["sizes"]
            self._dimensions[name] = [_dimension(size) for size in sizes]
            self._example[name] = tuple(_example_size(size) for size in sizes)

    def declared(self, given: Mapping[str, Sequence[int]]) -> Declared:
        """The dimensions, with those worked out that the given shapes decide."""
        check_given(self._dimensions, given)
        bound = self._symbols(given)
        firsts = [_symbol(each[0]) for each in self._dimensions.values() if each]
        with_defaults = dict.fromkeys(filter(None, firsts), 1) | bound

        def declare(axis: int, dimension: Dimension) -> int | str:
            if isinstance(dimension, int):
                return dimension
            try:
                return int(value_of(dimension, bound if axis else with_defaults))
            except FormulaError:
                return _symbol(dimension)

        return {
            name: [declare(axis, dimension) for axis, dimension in enumerate(dimensions)]
            for name, dimensions in self._dimensions.items()
        }

    def problem(self, shapes: Shapes) -> str | None:
        """Why the program cannot take these shapes, and what to do; nothing if it can."""
        if shapes == self._example:
            return None
        if problem := next(self._fixed_problems(shapes), None):
            return problem
        problems = itertools.chain(self._range_problems(shapes), self._guard_problems(shapes))
        if problem := next(problems, None):
            example = " ".join(
                f"--shape {name}={','.join(map(str, shape))}"
                for name, shape in self._example.items()
            )
            return f"{problem}. Give other sizes, such as {example}, or {_REEXPORT}"
        return None

    def _axes(
        self, shapes: Mapping[str, Sequence[int]]
    ) -> Iterator[tuple[str, int, Dimension, int]]:
        for name, shape in shapes.items():
            for axis, (dimension, size) in enumerate(
                zip(self._dimensions[name], shape, strict=True)
            ):
                yield name, axis, dimension, size

    def _symbols(self, shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
        """Each symbol's value, from the first dimension that is the symbol or else `a * it + b`."""
        dynamic = [(text, size) for _, _, text, size in self._axes(shapes) if isinstance(text, str)]
        symbols: dict[str, int] = {}
        for text, size in sorted(dynamic, key=lambda pair: not _symbol(pair[0])):
            with suppress(FormulaError, ZeroDivisionError):
                unknown = [name for name in symbols_of(text) if name not in symbols]
                if len(unknown) == 1:
                    at_0, at_1 = (value_of(text, symbols | {unknown[0]: n}) for n in (0, 1))
                    symbols[unknown[0]] = (size - at_0) // (at_1 - at_0)
        return symbols

    def _fixed_problems(self, shapes: Shapes) -> Iterator[str]:
        for name, axis, dimension, size in self._axes(shapes):
            if isinstance(dimension, int) and size != dimension:
                is_batch = axis == 0 and dimension > 0 and size > 0 and size % dimension == 0
                batch = f"use --batch {size // dimension} instead, or " if is_batch else ""
                yield (
                    f"dimension {axis} of '{name}' was exported with the fixed size {dimension}, "
                    f"and cannot be {size}; {batch}{_REEXPORT}"
                )

    def _range_problems(self, shapes: Shapes) -> Iterator[str]:
        symbols = self._symbols(shapes)
        for name, axis, text, size in self._axes(shapes):
            if isinstance(text, int):
                continue
            place = f"dimension {axis} of '{name}' cannot be {size}"
            try:
                if (tied := value_of(text, symbols)) != size:
                    yield f"{place}: the export ties it to other sizes or to a step, giving {tied}"
            except FormulaError:
                yield f"{place}: its formula is not supported"
                continue
            for symbol in symbols_of(text):
                if limit := self._broken_limit(symbol, symbols[symbol]):
                    word, bound = limit
                    extent = value_of(text, symbols | {symbol: bound})
                    yield f"{place}: it was exported for {word} {extent}"

    def _broken_limit(self, symbol: str, value: int) -> tuple[str, int] | None:
        bounds = self._ranges.get(symbol, {})
        low, high = bounds.get("min_val"), bounds.get("max_val")
        if low is not None and low > _TRACED_MINIMUM and value < low:
            return "at least", low
        if high is not None and value > high:
            return "at most", high
        return None

    def _guard_problems(self, shapes: Shapes) -> Iterator[str]:
        sizes = {
            f"{source}.size()[{axis}]": size
            for source, name in self._sources()
            for axis, size in enumerate(shapes.get(name, ()))
        }
        for guard in self._guards:
            if any(word in guard for word in _ABOUT_MEMORY):
                continue
            try:
                if not value_of(guard, sizes):
                    yield f"it was exported for sizes where {guard}"
            except ArithmeticError:
                yield f"it was exported for sizes where {guard}"
            except FormulaError:
                yield f"it was exported for sizes where {guard}, which cannot be checked"

    def _sources(self) -> Iterator[tuple[str, str]]:
        """The ways in which guards may spell each input, with its name."""
        call = self._module["module_call_graph"][0]["signature"]
        positional, keywords = json.loads(call["in_spec"])[1]["children_spec"]
        arguments = zip(
            call.get("forward_arg_names") or (),
            positional["children_spec"] + keywords["children_spec"],
            strict=False,
        )
        paths = [f"L[{name!r}]{path}" for name, layout in arguments for path in _paths(layout)]
        specs = self._module["signature"]["input_specs"]
        leaves = [spec for spec in specs if "user_input" in spec or "constant_input" in spec]
        for index, spec in enumerate(leaves):
            if tensor := spec.get("user_input", {}).get("arg", {}).get("as_tensor"):
                for source in f"L['flat_args'][{index}]", *paths[index : index + 1]:
                    yield source, tensor["name"]


def _paths(layout: Json) -> list[str]:
    """The subscripts that lead to each leaf of nested lists, tuples and dictionaries."""
    if layout["type"] is None:
        return [""]
    children = layout["children_spec"]
    keys = json.loads(layout["context"]) if layout["type"] == "builtins.dict" else None
    pairs = zip(keys or range(len(children)), children, strict=True)
    return [f"[{key!r}]{path}" for key, child in pairs for path in _paths(child)]


def _dimension(size: Json) -> Dimension:
    return int(size["as_int"]) if "as_int" in size else str(size["as_expr"]["expr_str"])


def _example_size(size: Json) -> int | None:
    known = size if "as_int" in size else size["as_expr"].get("hint")
    return known["as_int"] if known else None


def _symbol(dimension: Dimension) -> str:
    """The name of a dynamic dimension, or nothing if it is fixed or a formula."""
    is_symbol = isinstance(dimension, str) and dimension.startswith("Symbol(")
    return str(dimension).split("'")[1] if is_symbol else ""

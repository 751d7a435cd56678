"""Checking the arguments of a public function, so that a mistake is named where it is made.

pydantic does the checking. A parameter's validator is built when it is first given a value.
"""

import functools
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, ParamSpec, TypeVar

from pydantic import BeforeValidator, GetPydanticSchema, Strict, TypeAdapter, ValidationError
from pydantic_core import core_schema

from tilewright.accel.errors import TilewrightError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_NUMBERS = {int: numbers.Integral, float: numbers.Real}  # NumPy's scalars are these too.
_WORDS = {  # By the name of a class, or of one of pydantic's errors.
    "Integral": "a whole number",
    "Real": "a number",
    "str": "a string",
    "PathLike": "a path",
    "Callable": "a function",
    "NoneType": "None",
    "list_type": "a list",
    "dict_type": "a dict",
}


def checked(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Refuse an argument that is not of its annotated type. The others pass on unconverted."""

    @functools.wraps(function)
    def checking(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        check_arguments(function, *arguments, **keywords)
        return function(*arguments, **keywords)

    return checking


def check_arguments(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> None:
    signature = _signature(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise TilewrightError(f"{function.__qualname__}: {error}") from None
    for name, value in given.items():
        if value is signature.parameters[name].default:
            continue
        try:
            _validator(function, name).validate_python(value)
        except ValidationError as error:
            complaint = _complaint(name, value, error)
            raise TilewrightError(f"{function.__qualname__}: {complaint}") from None


def check_count(name: str, count: int, least: int) -> None:
    if count < least:
        raise TilewrightError(f"{name} must be a whole number of at least {least}, not {count}")


_signature = functools.cache(inspect.signature)


@functools.cache
def _validator(function: Callable[..., Any], name: str) -> TypeAdapter[Any]:
    parameter = _signature(function).parameters[name]
    if parameter.annotation is parameter.empty or parameter.kind is parameter.VAR_KEYWORD:
        return TypeAdapter(Any)
    alone = types.SimpleNamespace(__annotations__={name: parameter.annotation})
    try:
        hint = typing.get_type_hints(alone, vars(sys.modules[function.__module__]))[name]
    except NameError:  # Its type is imported for the type checker alone.
        return TypeAdapter(Any)
    is_starred = parameter.kind is parameter.VAR_POSITIONAL
    return TypeAdapter(_by_instance(types.GenericAlias(list, hint) if is_starred else hint))


def _by_instance(hint: Any) -> Any:
    """The hint with each class tested by `isinstance`. Left alone, pydantic would take a dict for a
    dataclass and "2" for a number. A protocol cannot be tested, so it takes anything."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        members = tuple(map(_by_instance, parts))
        return Any if Any in members else typing.Union[members]  # noqa: UP007
    if kind in (Iterable, Sequence, list, tuple) and parts:
        items = types.GenericAlias(list, _by_instance(parts[0]))
        return Annotated[items, Strict(), BeforeValidator(_items)]
    if kind is Mapping:
        return types.GenericAlias(dict, (Any, _by_instance(parts[1])))
    if kind in (Any, bool) or not isinstance(kind, type) or typing.Protocol in kind.__bases__:
        return Any
    schema = core_schema.is_instance_schema(_NUMBERS.get(kind, kind))
    return Annotated[Any, GetPydanticSchema(lambda *_: schema)]


def _items(value: object) -> object:
    """The items of an iterable that can be checked. Looking would use up an iterator."""
    if isinstance(value, list | tuple | str | dict):
        return list(value)
    return [] if isinstance(value, Iterable) else value


def _complaint(name: str, value: object, error: ValidationError) -> str:
    """A union has a problem for each of its members. The innermost ones say the most."""
    problems = error.errors()
    culprit = max(problems, key=lambda problem: len(problem["loc"]))["input"]
    kinds = [p.get("ctx", {}).get("class", p["type"]) for p in problems if p["input"] is culprit]
    *others, last = (_WORDS.get(kind) or _with_article(kind) for kind in dict.fromkeys(kinds))
    wanted = f"{', '.join(others)} or {last}" if others else last
    subject = f"'{name}'" if culprit is value else f"each item of '{name}'"
    is_plain = culprit is None or isinstance(culprit, int | float | str)
    shown = repr(culprit) if is_plain else _with_article(type(culprit).__name__)
    return f"{subject} must be {wanted}, not {shown}"


def _with_article(name: str) -> str:
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"

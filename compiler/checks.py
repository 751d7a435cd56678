"""Checking the arguments of a public function, so that a mistake is named where it is made."""

import functools
import inspect
import numbers
import os
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

from tilewright.accel.errors import TilewrightError

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_LISTS = (Iterable, Sequence, list, tuple)
_UNIONS = (typing.Union, types.UnionType)
_NUMBERS = {int: numbers.Integral, float: numbers.Real}  # NumPy's scalars are these too.
_WORDS: dict[Any, str] = {
    int: "a whole number",
    float: "a number",
    str: "a string",
    os.PathLike: "a path",
    Callable: "a function",
    Mapping: "a dict",
    types.NoneType: "None",
}


def checked(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Refuse an argument that is not of its annotated type."""

    @functools.wraps(function)
    def checking(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        check_arguments(function, *arguments, **keywords)
        return function(*arguments, **keywords)

    return checking


def check_arguments(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> None:
    signature, hints = _declared(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise TilewrightError(f"{function.__qualname__}: {error}") from None
    for name, hint in hints.items():
        if name in given and not _fits(given[name], hint):
            raise TilewrightError(
                f"{function.__qualname__}: '{name}' must be {_wanted(hint)}, "
                f"not {_shown(given[name])}"
            )


def check_count(name: str, count: int, least: int) -> None:
    if count < least:
        raise TilewrightError(f"{name} must be a whole number of at least {least}, not {count}")


@functools.cache
def _declared(function: Callable[..., Any]) -> tuple[inspect.Signature, dict[str, Any]]:
    signature, hints = inspect.signature(function), {}
    for name, parameter in signature.parameters.items():
        if parameter.annotation is parameter.empty or parameter.kind is parameter.VAR_KEYWORD:
            continue
        alone = types.SimpleNamespace(__annotations__={name: parameter.annotation})
        try:
            hint = typing.get_type_hints(alone, vars(sys.modules[function.__module__]))[name]
        except NameError:  # Its type is imported for the type checker alone.
            continue
        is_starred = parameter.kind is parameter.VAR_POSITIONAL
        hints[name] = types.GenericAlias(list, hint) if is_starred else hint
    return signature, hints


def _fits(value: Any, hint: Any) -> bool:
    """A type that cannot be tested, such as a protocol, takes anything."""
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in _UNIONS:
        return any(_fits(value, part) for part in parts)
    if kind in _LISTS:
        if isinstance(value, list | tuple | str | dict):  # Looking would use up an iterator.
            return all(_fits(item, part) for item in value for part in parts[:1])
        return hasattr(value, "__iter__")
    if kind is Mapping:
        return isinstance(value, Mapping) and all(_fits(v, parts[1]) for v in value.values())
    if kind in (Any, bool) or not isinstance(kind, type) or typing.Protocol in kind.__bases__:
        return True
    return isinstance(value, _NUMBERS.get(kind, kind))


def _wanted(hint: Any) -> str:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in _UNIONS:
        *others, last = map(_wanted, parts)
        return f"{', '.join(others)} or {last}"
    if kind in _LISTS:
        return f"a list (each {_wanted(parts[0])})"
    if kind is Mapping and parts[1] is not Any:
        return f"a dict (each value {_wanted(parts[1])})"
    return _WORDS.get(kind) or _with_article(getattr(kind, "__name__", str(kind)))


def _shown(value: object) -> str:
    if isinstance(value, list | tuple) and value:
        items = ", ".join(dict.fromkeys(map(_shown, value[:4])))
        return f"a {type(value).__name__} that holds {items}"
    is_plain = value is None or isinstance(value, int | float | str)
    return repr(value) if is_plain else _with_article(type(value).__name__)


def _with_article(name: str) -> str:
    return f"{'an' if name[0].lower() in 'aeiou' else 'a'} {name}"

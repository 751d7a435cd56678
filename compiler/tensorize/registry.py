"""Users' own intrinsics, which compiling tries ahead of the built-in ones."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.registry import Registry

Declaration: TypeAlias = Intrinsic | Callable[[Config], Intrinsic]
"""An intrinsic, or a function that declares one for the hardware that is being compiled for."""

INTRINSICS: Registry[Declaration] = Registry("intrinsic")


def register_intrinsic(declaration: Declaration) -> Declaration:
    """Offer an intrinsic to every later compilation, under its own name."""
    INTRINSICS.add(_declared(declaration, Config.load()).name, declaration)
    return declaration


def listed_intrinsics(
    given: Iterable[Declaration | str] | Declaration | None,
) -> list[Declaration | str]:
    """The given ones, where a string is a registered name; by default, all that are registered."""
    if isinstance(given, Intrinsic | str) or callable(given):
        return [given]
    return list(INTRINSICS.entries if given is None else given)


def users_intrinsics(
    given: Iterable[Declaration | str] | Declaration | None, config: Config
) -> tuple[Intrinsic, ...]:
    wanted = listed_intrinsics(given)
    INTRINSICS.require(name for name in wanted if isinstance(name, str))
    return tuple(_declared(INTRINSICS[d] if isinstance(d, str) else d, config) for d in wanted)


def _declared(declaration: Declaration, config: Config) -> Intrinsic:
    intrinsic = declaration(config) if callable(declaration) else declaration
    if not isinstance(intrinsic, Intrinsic):
        raise TilewrightError(
            "expected an Intrinsic, or a function that makes one from a Config, and got "
            f"a {type(intrinsic).__name__}"
        )
    return intrinsic

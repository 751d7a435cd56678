"""Integer indices in a normal form, so that equal indices compare equal without a solver.

    Index = constant + sum of coefficient * Atom
    Atom  = Var | Index // constant | Index % constant

Every variable knows its extent, so bounds and simplification need no context.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tilewright.accel.errors import TilewrightError

_serials = itertools.count()


class _Arithmetic:
    __slots__ = ()

    def __add__(self, other: IndexLike) -> Index:
        return linear(((self, 1), (other, 1)))

    __radd__ = __add__

    def __sub__(self, other: IndexLike) -> Index:
        return linear(((self, 1), (other, -1)))

    def __rsub__(self, other: IndexLike) -> Index:
        return linear(((self, -1), (other, 1)))

    def __neg__(self) -> Index:
        return linear(((self, -1),))

    def __mul__(self, factor: int) -> Index:
        return linear(((self, _integer(factor)),))

    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Index:
        return _divide(as_index(self), _integer(divisor))[0]

    def __mod__(self, divisor: int) -> Index:
        return _divide(as_index(self), _integer(divisor))[1]


IndexLike: TypeAlias = "_Arithmetic | int"


@dataclass(frozen=True, eq=False, slots=True)
class Var(_Arithmetic):
    """A loop variable that runs from 0 to `extent - 1`."""

    name: str
    extent: int
    reduces: bool = False
    key: tuple[Any, ...] = field(default_factory=lambda: (0, next(_serials)), repr=False)

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.extent - 1

    @property
    def variables(self) -> frozenset[Var]:
        return frozenset((self,))

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Digit(_Arithmetic):
    """`index // base`, or `index % base` when `is_remainder`."""

    index: Index
    base: int
    is_remainder: bool

    @property
    def key(self) -> tuple[Any, ...]:
        return 1, self.index.key, self.base, self.is_remainder

    @property
    def bounds(self) -> tuple[int, int]:
        low, high = self.index.bounds
        return (0, self.base - 1) if self.is_remainder else (low // self.base, high // self.base)

    @property
    def variables(self) -> frozenset[Var]:
        return self.index.variables

    def __str__(self) -> str:
        inner = str(self.index) if self.index.as_var() else f"({self.index})"
        return f"{inner} {'%' if self.is_remainder else '//'} {self.base}"


Atom: TypeAlias = Var | Digit


@dataclass(unsafe_hash=True, slots=True)
class Index(_Arithmetic):
    """Never changed once made. It is not frozen because that makes it twice as slow to make."""

    terms: tuple[tuple[Atom, int], ...] = ()
    constant: int = 0

    @property
    def key(self) -> tuple[Any, ...]:
        return tuple((atom.key, factor) for atom, factor in self.terms), self.constant

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value, both inclusive; they may be wider than the truth."""
        low = high = self.constant
        for atom, factor in self.terms:
            least, most = atom.bounds
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        return low, high

    @property
    def variables(self) -> frozenset[Var]:
        found: list[Var] = []
        for atom, _ in self.terms:
            found += (atom,) if isinstance(atom, Var) else atom.variables
        return frozenset(found)

    def as_var(self) -> Var | None:
        if len(self.terms) != 1 or self.constant:
            return None
        atom, factor = self.terms[0]
        return atom if factor == 1 and isinstance(atom, Var) else None

    def coefficient(self, atom: Atom) -> int:
        for term, factor in self.terms:
            if term == atom:
                return factor
        return 0

    def partition(self, inner: Iterable[Var]) -> tuple[Index, Index]:
        """The terms (and constant) that are free of the inner variables, and the other terms."""
        chosen = frozenset(inner)
        parts: tuple[list[tuple[Atom, int]], ...] = [], []
        for term in self.terms:
            atom = term[0]
            moves = atom in chosen if isinstance(atom, Var) else bool(chosen & atom.variables)
            parts[moves].append(term)
        return Index(tuple(parts[0]), self.constant), Index(tuple(parts[1]))

    def substitute(self, mapping: Mapping[Var, IndexLike]) -> Index:
        if (var := self.as_var()) is not None:
            return as_index(mapping[var]) if var in mapping else self
        parts: list[tuple[IndexLike, int]] = []
        changed = False
        for atom, factor in self.terms:
            new: IndexLike = atom
            if isinstance(atom, Var):
                new = mapping.get(atom, atom)
            elif (inner := atom.index.substitute(mapping)) is not atom.index:
                new = _divide(inner, atom.base)[atom.is_remainder]
            changed |= new is not atom
            parts.append((new, factor))
        return linear(parts, self.constant) if changed else self

    def evaluate(self, values: Mapping[Var, Any]) -> Any:
        """The value for integers, or for NumPy arrays that broadcast together."""
        total = self.constant
        for atom, factor in self.terms:
            if isinstance(atom, Var):
                value = values[atom]
            else:
                inner = atom.index.evaluate(values)
                value = inner % atom.base if atom.is_remainder else inner // atom.base
            total = total + value * factor
        return total

    def __str__(self) -> str:
        text = ""
        for atom, factor in self.terms:
            shown = str(atom)
            if abs(factor) != 1:
                shown = f"{abs(factor)}*{shown if isinstance(atom, Var) else f'({shown})'}"
            text += f" {'+' if factor > 0 else '-'} {shown}"
        if self.constant or not text:
            text += f" {'-' if self.constant < 0 else '+'} {abs(self.constant)}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


_ZERO = Index()


def as_index(value: IndexLike) -> Index:
    if isinstance(value, Var):
        return Index(((value, 1),)) if value.extent > 1 else _ZERO
    if isinstance(value, Index):
        return value
    return linear(((value, 1),)) if isinstance(value, Digit) else Index((), _integer(value))


def linear(parts: Iterable[tuple[IndexLike, int]], constant: int = 0) -> Index:
    """The normal form of `constant + sum(index * factor)`."""
    factors: dict[Atom, int] = {}
    for part, factor in parts:
        if isinstance(part, Index):
            constant += part.constant * factor
            for atom, inner in part.terms:
                factors[atom] = factors.get(atom, 0) + inner * factor
        elif isinstance(part, Var):
            if part.extent > 1:
                factors[part] = factors.get(part, 0) + factor
        elif isinstance(part, Digit):
            factors[part] = factors.get(part, 0) + factor
        else:
            constant += _integer(part) * factor
    for atom, factor in factors.items():
        if isinstance(atom, Digit) and factor and atom.is_remainder:
            # base * (e // base) + e % base is e, which is what makes fused loops affine again.
            quotient = _divide(atom.index, atom.base)[0]
            scaled = factor * atom.base
            if quotient.terms and all(factors.get(a) == f * scaled for a, f in quotient.terms):
                undone = (atom, -factor), (quotient, -scaled), (atom.index, factor)
                return linear([*factors.items(), *undone], constant)
    terms = [term for term in factors.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=lambda term: term[0].key)
    return Index(tuple(terms), constant)


def _divide(index: Index, base: int) -> tuple[Index, Index]:
    """Floor quotient and remainder, with whole multiples of the base taken out first."""
    if base < 1:
        raise TilewrightError(f"an index can only be divided by a positive integer, not {base}")
    whole = Index(tuple((a, f // base) for a, f in index.terms if f % base == 0))
    rest = Index(tuple(term for term in index.terms if term[1] % base), index.constant % base)
    carried = index.constant // base
    low, high = rest.bounds
    if low // base == high // base:
        skipped = low // base
        quotient = Index(whole.terms, carried + skipped)
        return quotient, Index(rest.terms, rest.constant - skipped * base)
    if smaller := _common_factor(rest, base):
        coarse, fine = _divide(rest, smaller)
        quotient, remainder = _divide(coarse, base // smaller)
        return whole + quotient + carried, remainder * smaller + fine
    digits = Digit(rest, base, False)
    match rest.terms:
        case ((Digit(inner, first, False), 1),) if rest.constant == 0:
            digits = Digit(inner, first * base, False)
    quotient = linear(((whole, 1), (digits, 1)), carried)
    return quotient, Index(((Digit(rest, base, True), 1),))


def _common_factor(index: Index, base: int) -> int | None:
    """A factor f of the base with `index = f * a + b` and `0 <= b < f`, so b cannot carry."""
    for factor in sorted({f for _, f in index.terms if 1 < f < base and base % f == 0})[::-1]:
        fine = Index(tuple(t for t in index.terms if t[1] % factor), index.constant % factor)
        if fine.bounds[0] >= 0 and fine.bounds[1] < factor:
            return factor
    return None


def _integer(value: object) -> int:
    try:
        return operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        raise TilewrightError(
            f"an index must be affine: loops, integers and their integer multiples, not '{value}'"
        ) from None


class Guard(NamedTuple):
    """Holds when `0 <= position < limit`."""

    position: Index
    limit: int

    @property
    def always_holds(self) -> bool:
        low, high = self.position.bounds
        return low >= 0 and high < self.limit

    def substitute(self, mapping: Mapping[Var, IndexLike]) -> Guard:
        return Guard(self.position.substitute(mapping), self.limit)

    def __str__(self) -> str:
        low, high = self.position.bounds
        if low >= 0:
            return f"{self.position} < {self.limit}"
        return f"0 <= {self.position}" + (f" < {self.limit}" if high >= self.limit else "")


def needed(guards: Iterable[Guard]) -> tuple[Guard, ...]:
    """The guards that can fail, once each."""
    return tuple(dict.fromkeys(guard for guard in guards if not guard.always_holds))


def flatten(indices: Iterable[IndexLike], shape: Iterable[int]) -> Index:
    """The row-major position of an element."""
    parts, stride = [], 1
    for index, extent in reversed(list(zip(indices, shape, strict=True))):
        parts.append((index, stride))
        stride *= extent
    return linear(parts)


def dense_strides(shape: Iterable[int]) -> tuple[int, ...]:
    strides = [*itertools.accumulate(reversed(list(shape)), operator.mul, initial=1)]
    return tuple(reversed(strides[:-1]))


def unflatten(position: IndexLike, shape: Iterable[int]) -> tuple[Index, ...]:
    """The inverse of `flatten`, for positions inside the shape."""
    indices, rest = [], as_index(position)
    extents = list(shape)
    for extent in reversed(extents[1:]):
        rest, digit = _divide(rest, extent)
        indices.append(digit)
    return (rest, *reversed(indices)) if extents else ()

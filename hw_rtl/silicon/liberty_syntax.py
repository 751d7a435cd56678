"""The text of a liberty file as a tree of groups and attributes, each of which knows its line."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_TOKEN = re.compile(
    r"""
    (?P<space>  (?: \s | \\[ \t]*\n | /\*.*?\*/ | //[^\n]* )+ )
  | (?P<string> "(?: [^"\\] | \\. )*" )
  | (?P<sign>   [(){}:;,] )
  | (?P<word>   (?: \[\d+:\d+\] | [^\s\x00-\x1f(){}:;,"\\/] | /(?![*/]) )+ )
    """,
    re.VERBOSE | re.DOTALL,
)
_NAME = re.compile(r"[A-Za-z_]\w*")
_OPERATORS = ("+", "-", "*", "/")
_PARENTS = {
    "cell": ("library",),
    "pin": ("cell", "bus", "bundle", "test_cell", "scaled_cell", "model"),
    "timing": ("pin", "bus", "bundle"),
    **dict.fromkeys(("cell_rise", "cell_fall", "rise_transition", "fall_transition"), ("timing",)),
}
"""Where the groups that matter may stand. This finds a lost brace long before the file ends."""

_SHOWN_CHARACTERS = 30


class Damage(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"line {line}: {reason}")


class Attribute(NamedTuple):
    name: str
    values: tuple[str, ...]
    line: int

    @property
    def text(self) -> str:
        return " ".join(self.values).strip()

    def numbers(self) -> list[float]:
        """All of them, whether they are separate values or a list inside one."""
        numbers = []
        for word in re.findall(r"[^\s,\\]+", self.text):
            try:
                number = float(word)
            except ValueError:
                number = math.nan
            if not math.isfinite(number):
                raise Damage(self.line, f"{self.name} has {_shown(word)}, which is not a number")
            numbers.append(number)
        return numbers

    def amount(self) -> float:
        numbers = self.numbers()
        if len(numbers) != 1 or numbers[0] < 0:
            reason = f"{self.name} is {_shown(self.text)}, and should be one number, 0 or more"
            raise Damage(self.line, reason)
        return numbers[0]


@dataclass
class Group:
    kind: str
    names: tuple[str, ...]
    line: int
    attributes: dict[str, Attribute] = field(default_factory=dict)
    groups: list[Group] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0] if self.names else ""

    def __str__(self) -> str:
        return f"{self.kind} ({', '.join(self.names)})"

    def each(self, kind: str) -> list[Group]:
        return [group for group in self.groups if group.kind == kind]

    def text(self, name: str, default: str = "") -> str:
        return self.attributes[name].text if name in self.attributes else default

    def required(self, name: str) -> Attribute:
        if name not in self.attributes:
            raise Damage(self.line, f"{self} has no {name}")
        return self.attributes[name]


class _Token(NamedTuple):
    kind: str
    """`word`, `string`, `end`, or the sign itself."""
    text: str
    line: int


def parse(text: str) -> Group:
    """The file's one library."""
    reader = _Reader(text)
    if reader.next.text != "library":
        raise reader.unexpected("`library (NAME) {`, with which a liberty file starts")
    library = reader.statement()
    if not isinstance(library, Group):
        raise reader.unexpected("'{'")
    opened = [library]
    while opened:
        parent = opened[-1]
        if reader.next.kind == "end":
            reason = f"the file ends inside {parent} of line {parent.line}; it may be cut short"
            raise Damage(reader.next.line, reason)
        if reader.takes("}"):
            opened.pop()
            reader.takes(";")
        elif isinstance(found := reader.statement(), Attribute):
            parent.attributes[found.name] = found
        elif parent.kind in _PARENTS.get(found.kind, (parent.kind,)):
            parent.groups.append(found)
            opened.append(found)
        else:
            reason = f"{found} is inside {parent} of line {parent.line}; check the braces above it"
            raise Damage(found.line, reason)
    if reader.next.kind != "end":
        raise reader.unexpected("the end of the file, since the braces above close the library")
    return library


class _Reader:
    def __init__(self, text: str) -> None:
        self._tokens = _tokens(text)
        self.next = next(self._tokens)

    def take(self) -> _Token:
        taken, self.next = self.next, next(self._tokens, self.next)
        return taken

    def takes(self, sign: str) -> bool:
        return self.next.kind == sign and bool(self.take())

    def unexpected(self, wanted: str) -> Damage:
        found = "the end of the file" if self.next.kind == "end" else _shown(self.next.text)
        return Damage(self.next.line, f"expected {wanted}, and found {found}")

    def statement(self) -> Attribute | Group:
        """An attribute, or a group as far as its opening brace."""
        if not _NAME.fullmatch(self.next.text):
            raise self.unexpected("the name of an attribute or a group")
        _, name, line = self.take()
        if self.takes(":"):
            values = [self._value(f"a value for {name}")]
            while self.next.text in _OPERATORS:
                values += [self.take().text, self._value("the rest of the expression")]
        elif self.takes("("):
            values = []
            while not self.takes(")"):
                values.append(self._value(f"a value or the ')' that ends {name} of line {line}"))
                self.takes(",")
            if self.takes("{"):
                return Group(name, tuple(values), line)
        else:
            raise Damage(line, f"expected ':' or '(' after {_shown(name)}")
        self.takes(";")  # Published libraries leave some out.
        return Attribute(name, tuple(values), line)

    def _value(self, wanted: str) -> str:
        if self.next.kind not in ("word", "string"):
            raise self.unexpected(wanted)
        return self.take().text


def _tokens(text: str) -> Iterator[_Token]:
    position, line = 0, 1
    while position < len(text):
        match = _TOKEN.match(text, position)
        if not match:
            unclosed = {'"': "a string is never closed", "/": "a comment is never closed"}
            stray = text[position]
            raise Damage(line, unclosed.get(stray, f"{stray!r} has no place in a liberty file"))
        found, kind = match[0], str(match.lastgroup)
        if kind == "string" and "\n" in found and _has_lost_its_quote(found):
            raise Damage(line, "a string is never closed")
        if kind == "string":
            yield _Token(kind, found[1:-1], line)
        elif kind != "space":
            yield _Token(found if kind == "sign" else kind, found, line)
        position, line = match.end(), line + found.count("\n")
    yield _Token("end", "", line - text.endswith("\n"))


def _has_lost_its_quote(string: str) -> bool:
    """It then runs on through the end of a statement, or to where the next string begins."""
    return bool(re.search(r'[;{}][ \t]*\n|[,)]\s*\\\n\s*"$|\\\n\s*\)', string))


def _shown(text: str) -> str:
    return repr(text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "...")

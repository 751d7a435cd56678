"""What the `function` of a liberty pin computes."""

import re
from collections import deque
from collections.abc import Sequence

from tilewright.hw_rtl.silicon.liberty_syntax import Attribute, Damage

_ORS, _ANDS = ("+", "|"), ("*", "&")


def truth_table(function: Attribute, inputs: Sequence[str]) -> int:
    """Bit n is the output when input i has bit i of n. From the tightest, the operators are
    not (`!a` or `a'`), exclusive or, and (which a space also means), and or."""
    rows = range(1 << len(inputs))
    ones = (1 << len(rows)) - 1
    known = {"0": 0, "1": ones}
    for place, name in enumerate(inputs):
        known[name] = sum(1 << row for row in rows if row >> place & 1)
    tokens = deque([*re.findall(r"[\w\[\]]+|\S", function.text), ""])

    def damage(wanted: str) -> Damage:
        found = repr(tokens[0]) if tokens[0] else "its end"
        return Damage(function.line, f"function {function.text!r} needs {wanted} at {found}")

    def takes(*signs: str) -> bool:
        return tokens[0] in signs and bool(tokens.popleft())

    def either() -> int:
        table = both()
        while takes(*_ORS):
            table |= both()
        return table

    def both() -> int:
        table = differing()
        while takes(*_ANDS) or tokens[0] not in (*_ORS, ")", ""):
            table &= differing()
        return table

    def differing() -> int:
        table = operand()
        while takes("^"):
            table ^= operand()
        return table

    def operand() -> int:
        if takes("!"):
            return ones ^ operand()
        if takes("("):
            table = either()
            if not takes(")"):
                raise damage("')'")
        elif tokens[0] in known:
            table = known[tokens.popleft()]
        else:
            raise damage("one of the cell's inputs")
        while takes("'"):
            table ^= ones
        return table

    result = either()
    if tokens[0]:
        raise damage("an operator")
    return result

"""Quantities as short text, to three significant digits."""

import math
from collections.abc import Sequence


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    for unit in units[:-1]:
        if value < step - 0.5:
            return f"{value:.3g}{unit}" if value < 999.5 else f"{value:.0f}{unit}"
        value /= step
    return f"{value:.3g}{units[-1]}" if value < 999.5 else f"{value:,.0f}{units[-1]}"


def count_text(count: float) -> str:
    return _scaled(count, 1000, ("", "k", "M", "G", "T"))


def bytes_text(count: float) -> str:
    return _scaled(count, 1024, (" B", " KiB", " MiB", " GiB"))


def seconds_text(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, (" ns", " us", " ms", " s")) if seconds else "0 s"


def joules_text(joules: float) -> str:
    return _scaled(joules * 1e9, 1000, (" nJ", " uJ", " mJ", " J")) if joules else "0 J"


def watts_text(watts: float) -> str:
    return _scaled(watts * 1e3, 1000, (" mW", " W"))


def percent_text(part: float, whole: float = 1.0) -> str:
    share = part / whole if whole else 0.0
    if 0.995 <= share < 1:
        return f"{min(share, 0.999):.1%}"
    return f"{share:.1%}" if 0.0005 <= share < 0.0995 else f"{share:.0%}"


def number_text(number: float) -> str:
    """With no prefix or exponent, since 0.106 as 106m would read as millions."""
    if number >= 100 or number <= 0:
        return f"{number:,.0f}"
    return f"{number:.{2 - math.floor(math.log10(number))}f}".rstrip("0").rstrip(".")

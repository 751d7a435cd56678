"""The table that --quantize prints."""

from collections.abc import Sequence

from rich.text import Text

from tilewright.compiler.quantize.post_training import LayerError
from tilewright.report.views.lines import Lines

_MOST_ROWS = 8
_LARGEST_JUMPS = 4
_LASTING_LAYERS = 8
"""A rise counts if it holds for this many. A softmax magnifies an error that soon falls again."""


def errors_text(errors: Sequence[LayerError], width: int, every_layer: bool) -> Text:
    """An error includes those of earlier layers, so a long model shows where it grows most,
    and what is left of it at the end."""
    out, shown = Lines(width), list(range(len(errors)))
    out.paragraph("Quantisation error: RMS, relative to the float model", style="bold")
    if len(errors) > _MOST_ROWS and not every_layer:
        each = [error.relative_error for error in errors]
        levels = [0.0, *(min(each[n : n + _LASTING_LAYERS]) for n in shown)]
        jumps = sorted(shown, key=lambda n: levels[n] - levels[n + 1])[:_LARGEST_JUMPS]
        shown = sorted({*jumps, len(errors) - 1})
        out.paragraph(
            f"Where it grows most, of {len(errors)} layers, and at the last. `inspect --quantize` "
            "has all, and --precision gives a layer more bits."
        )
    rows = [[x.name, x.op, x.result_dtype, x.precision, f"{x.relative_error:.2%}"] for x in errors]
    out.table(["Layer", "Operator", "Result", "Precision", "Error"], rows, "*<<<>", shown)
    return out.text() + "\n"

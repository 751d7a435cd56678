"""The plots of the docs."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def save(figure: "Figure", path: Path) -> None:
    """The same figure always gives the same bytes."""
    from matplotlib import rc_context

    path.parent.mkdir(exist_ok=True)
    with rc_context({"svg.hashsalt": "tilewright", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})

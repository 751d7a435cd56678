"""The PyTorch front end. A .pt2 archive is read as data: PyTorch is not needed, and no code from
the file runs. A module is exported to such an archive first."""

from tilewright.compiler.frontends.torch import (  # noqa: F401
    arithmetic,
    layers,
    movement,
    ordering,
    quantized,
)
from tilewright.compiler.frontends.torch.exporting import import_module
from tilewright.compiler.frontends.torch.handlers import HANDLERS, PT2E
from tilewright.compiler.frontends.torch.importer import import_pt2

SUPPORTED_OPERATORS = tuple(sorted({name.removeprefix(PT2E).split(".")[0] for name in HANDLERS}))

__all__ = ["SUPPORTED_OPERATORS", "import_module", "import_pt2"]

"""The ONNX front end. Importing this package registers every operator that it supports."""

from tilewright.compiler.frontends.onnx import (  # noqa: F401
    arithmetic,
    detection,
    layers,
    movement,
    qonnx,
    quantized,
    recurrent,
    resizing,
)
from tilewright.compiler.frontends.onnx.functions import EXPANDED
from tilewright.compiler.frontends.onnx.handlers import HANDLERS
from tilewright.compiler.frontends.onnx.importer import CONTROL_FLOW, import_onnx

SUPPORTED_OPERATORS = tuple(sorted({*HANDLERS, *EXPANDED, *CONTROL_FLOW}))

__all__ = ["SUPPORTED_OPERATORS", "import_onnx"]

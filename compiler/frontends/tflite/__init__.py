"""The TFLite front end. Quantised models give the bits of TFLite's reference kernels."""

from collections.abc import Mapping, Sequence

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.common.fixed_inputs import Fixed
from tilewright.compiler.frontends.tflite import converters  # noqa: F401
from tilewright.compiler.frontends.tflite.importer import convert_model
from tilewright.compiler.frontends.tflite.layer import CONVERTERS, INT16_CONVERTERS
from tilewright.compiler.frontends.tflite.model_file import read_model
from tilewright.compiler.graph.ir import Graph

SUPPORTED_OPERATORS = tuple(sorted(CONVERTERS))
INT16_OPERATORS = tuple(sorted(INT16_CONVERTERS))


def import_tflite(
    data: bytes,
    name: str,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    batch: int = 1,
    signature: str | None = None,
    fixed: Fixed | None = None,
) -> Graph:
    """`shapes` replaces the shapes of inputs, by name; `batch` multiplies every leading axis;
    `signature` chooses the entry point; `fixed` makes inputs constants."""
    try:
        return convert_model(read_model(data, signature), name, shapes or {}, batch, fixed)
    except TilewrightError as error:
        raise TilewrightError(f"{name}: {error}") from error.__cause__

"""The built-in graph operators. Importing this package registers them all."""

from tilewright.compiler.ops import (  # noqa: F401
    detection,
    elementwise,
    int16_layers,
    movement,
    nn,
    quantized,
    reductions,
    resize,
    selection,
    tflite_kernels,
)

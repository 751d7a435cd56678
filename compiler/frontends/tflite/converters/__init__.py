"""One function for each TFLite operator. Importing this package registers them all."""

from tilewright.compiler.frontends.tflite.converters import (  # noqa: F401
    binary,
    control_flow,
    detection,
    indexing,
    int16,
    linear,
    pooling,
    recurrent,
    reductions,
    resizing,
    shapes,
    state,
    unary,
)

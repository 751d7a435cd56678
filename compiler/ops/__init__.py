"""The built-in graph operators. Importing this package registers them all."""

from tilewright.compiler.ops import (  # noqa: F401
    detection,
    dynamic,
    elementwise,
    fixed_point,
    fixed_point_rows,
    int16_layers,
    movement,
    nn,
    ordering,
    quantized,
    recurrent,
    reductions,
    resize,
    selection,
    tflite_int16,
    tflite_int16_products,
    tflite_kernels,
    tflite_lstm_norm,
    tflite_softmax,
)

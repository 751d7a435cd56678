"""What a converter sees of one TFLite operator, and the table of converters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import Rounding
from tilewright.compiler.frontends.common import rearrange
from tilewright.compiler.frontends.tflite import tables
from tilewright.compiler.frontends.tflite.conversion import Conversion, Operand
from tilewright.compiler.frontends.tflite.model_file import FileOperator, FileTensor
from tilewright.compiler.frontends.tflite.options import schema_name
from tilewright.compiler.frontends.tflite.schema import enum_names
from tilewright.compiler.frontends.tflite.tables import Quantization
from tilewright.compiler.graph.ir import Value
from tilewright.compiler.graph.operator import Operator
from tilewright.compiler.ops.arithmetic import Requantization
from tilewright.compiler.ops.elementwise import Clip, Dequantize, Quantize
from tilewright.compiler.ops.movement import resolve_axis
from tilewright.compiler.ops.quantized import Lookup

Converter: TypeAlias = "Callable[[Layer], Operand | Sequence[Operand]]"

CONVERTERS: dict[str, Converter] = {}
"""By TFLite's name for the operator."""

INT16_CONVERTERS: dict[str, Converter] = {}
"""The same, for an operator that has quantised int16 activations."""

_KEEP_INT16_STATE = ("LSTM", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
"""Even with int8 activations. Their converters check the types."""

CLAMPS: dict[str, tuple[float | None, float | None]] = {
    "NONE": (None, None),
    "RELU": (0.0, None),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def converts(
    *kinds: str, table: dict[str, Converter] = CONVERTERS
) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        table.update(dict.fromkeys(kinds, converter))
        return converter

    return register


def converts_int16(*kinds: str) -> Callable[[Converter], Converter]:
    return converts(*kinds, table=INT16_CONVERTERS)


def has_int16_activations(operator: FileOperator) -> bool:
    if operator.kind in _KEEP_INT16_STATE:
        return False
    tensors = (tensor for tensor in (*operator.inputs, *operator.outputs) if tensor)
    return any(t.dtype == "int16" and t.scales.size and t.data is None for t in tensors)


def _contents(constant: Value) -> tuple[object, ...]:
    return constant.shape, constant.dtype, np.asarray(constant.data).tobytes()


class Layer:
    """Inputs are named by their position."""

    def __init__(self, conversion: Conversion, source: FileOperator) -> None:
        self.conversion, self.builder, self.source = conversion, conversion.builder, source
        self.kind, self.name = source.kind, source.name
        self.options_read: set[str] = set()

    @property
    def output(self) -> FileTensor:
        return self.source.outputs[0]

    def has(self, index: int) -> bool:
        return index < len(self.source.inputs) and self.source.inputs[index] is not None

    def tensor(self, index: int) -> FileTensor:
        tensor = self.source.inputs[index] if self.has(index) else None
        if tensor is None:
            raise TilewrightError(f"input {index} is missing")
        return tensor

    def input(self, index: int = 0) -> Value:
        return self.conversion.value(self.tensor(index))

    def operand(self, index: int = 0) -> Operand:
        """The input as it is, which for a list makes no copy."""
        return self.conversion.operand(self.tensor(index))

    def inputs(self) -> list[Value]:
        return [self.input(index) for index in range(len(self.source.inputs))]

    def known(self, index: int) -> NDArray[Any]:
        """An input that must be known at compile time."""
        data = self.input(index).data
        if data is None:
            raise TilewrightError(
                f"'{self.tensor(index).name}' depends on the model's input, and must be constant"
            )
        return data

    def integers(self, index: int) -> list[int]:
        return [int(number) for number in self.known(index).reshape(-1)]

    def option(self, name: str, default: Any = 0) -> Any:
        """Reading an option is a promise to honour it: the importer refuses the unread ones."""
        self.options_read.add(name)
        return self.source.options.get(name, default)

    def choice(self, name: str, enumeration: str) -> str:
        """An option whose values have names in the schema."""
        number, names = self.option(name), enum_names(enumeration)
        if number not in names:
            raise TilewrightError(
                f"the option {schema_name(name)} has the unknown value {number}; "
                "export the model again"
            )
        return names[number]

    def confirm_count(self, name: str, count: int) -> None:
        """For an option that repeats how many tensors the operator has."""
        if (stated := self.option(name, count)) != count:
            raise TilewrightError(
                f"the option {schema_name(name)} is {stated}, and there are {count} tensors; "
                "export the model again"
            )

    def confirm_output_type(self, name: str) -> None:
        """For an option that repeats the type of the output."""
        if self.option(name) and self.choice(name, "TensorType").lower() != self.output.dtype:
            raise TilewrightError(
                f"the option {schema_name(name)} disagrees with the output, which is "
                f"{self.output.dtype}; export the model again"
            )

    def is_batched(self, index: int = 0) -> bool:
        """Whether the input's leading axis has grown by the batch."""
        return self.conversion.sample_shape(self.tensor(index)) != self.operand(index).shape

    def axis(self, axis: int, index: int = 0) -> int:
        """An axis of an input along which the operator mixes elements."""
        found = resolve_axis(axis, len(self.operand(index).shape))
        if found == 0 and self.is_batched(index):
            raise TilewrightError("it works along the leading axis, so the model takes no batch")
        return found

    @property
    def is_quantized(self) -> bool:
        """Whether the first input is 8-bit."""
        return self.input().dtype == "int8"

    def quantization(self, index: int = 0) -> Quantization:
        return self.conversion.quantization(self.tensor(index))

    @property
    def output_quantization(self) -> Quantization:
        return self.conversion.quantization(self.output)

    def requantization(self, rounding: Rounding = Rounding.DOUBLE) -> Requantization:
        """The output's zero point and the fused activation."""
        output = self.output_quantization
        return Requantization(output.zero, *tables.clamp_range(output, *self._clamp()), rounding)

    def int16_range(self) -> tuple[int, int]:
        """The fused activation, for an int16 result."""
        return tables.clamp_range(self.output_quantization, *self._clamp(), "int16")

    def activate(self, value: Value) -> Value:
        """The fused activation, for a result that is not quantised."""
        low, high = self._clamp()
        return value if low is None else self.apply(Clip(low, high), value)

    @property
    def activation(self) -> str:
        return self.choice("FusedActivationFunction", "ActivationFunctionType")

    def _clamp(self) -> tuple[float | None, float | None]:
        if self.activation not in CLAMPS:  # TFLite's kernels skip any other without a word.
            raise TilewrightError(
                f"the fused activation {self.activation} is not supported; "
                "export it as a layer of its own"
            )
        return CLAMPS[self.activation]

    def apply(self, op: Operator, *inputs: Value) -> Value:
        return self.builder.apply(op, *inputs, name=self.name)

    def constant(self, array: ArrayLike, role: str = "constant") -> Value:
        """The steps of a loop share it, if it is the same at each."""
        value = self.builder.constant(array, f"{self.name}/{role}")
        if not self.conversion.is_called:
            return value
        latest, key = self.conversion.run.latest_constants, (self.source, role)
        if key not in latest or _contents(latest[key]) != _contents(value):
            latest[key] = value
        return latest[key]

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        """A reshape that is only a step of the layer, and so does not take its name."""
        return rearrange.reshape(self.builder, value, shape, f"{self.name}/reshape")

    def lookup(self, value: Value, table: NDArray[Any], function: str | None = None) -> Value:
        op = Lookup(function or self.kind.lower())
        return self.apply(op, value, self.constant(table, "table"))

    def through_float(self, compute: Callable[..., Value], count: int = 1) -> Value:
        """A float computation on the first `count` inputs, wrapped to fit quantised ones."""
        inputs = [self.input(index) for index in range(count)]
        if not self.is_quantized:
            return compute(*inputs)
        self.builder.note(
            f"Quantised {self.kind} runs in float32, so it may differ from TFLite's by a step."
        )
        for index, value in enumerate(inputs):
            scale, zero = self.quantization(index)
            inputs[index] = self.apply(Dequantize(scale, zero), value)
        scale, zero = self.output_quantization
        return self.apply(Quantize(scale, zero, "int8", Rounding.AWAY), compute(*inputs))

"""The values that a TFLite file's tensors have in the graph, as its operators are walked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.frontends.tflite.model_file import FileOperator, FileTensor
from tilewright.compiler.frontends.tflite.tables import Quantization
from tilewright.compiler.frontends.tflite.tensor_lists import TensorList
from tilewright.compiler.frontends.tflite.variables import Variables
from tilewright.compiler.graph import limits
from tilewright.compiler.graph.builder import GraphBuilder
from tilewright.compiler.graph.ir import Value

Operand: TypeAlias = Value | TensorList

_GRAPH_DTYPES = {"uint8": "int8", "int4": "int8", "float16": "float32", "resource": "int32"}


def graph_dtype(tensor: FileTensor) -> str:
    """Inside the graph uint8 is int8, with values and zero points 128 lower."""
    return _GRAPH_DTYPES.get(tensor.dtype, tensor.dtype)


def channel_quantization(tensor: FileTensor) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """The scales and the zero points in the graph's terms, one or one per channel."""
    scales, zeros = tensor.scales, tensor.zero_points
    if not scales.size:
        raise TilewrightError(f"'{tensor.name}' is {tensor.dtype} and has no scale")
    if not 0 <= scales.min() <= scales.max() < np.inf:
        raise TilewrightError(f"'{tensor.name}' has a scale that is negative or not finite")
    if zeros.size not in (0, 1, scales.size):
        raise TilewrightError(
            f"'{tensor.name}' has {zeros.size} zero points and {scales.size} scales"
        )
    if zeros.size != scales.size:
        zeros = np.broadcast_to(zeros if zeros.size else 0, scales.shape)
    if tensor.dtype == "uint8":
        zeros = zeros - 128
    if graph_dtype(tensor) == "int8" and not -128 <= zeros.min() <= zeros.max() <= 127:
        raise TilewrightError(f"'{tensor.name}' has a zero point outside {tensor.dtype}")
    if tensor.dtype == "int16" and tensor.data is None and zeros.any():
        raise TilewrightError(f"'{tensor.name}' is int16, and so must have the zero point 0")
    return scales, zeros


def tensor_quantization(tensor: FileTensor) -> Quantization:
    scales, zeros = channel_quantization(tensor)
    if scales.size > 1 or scales[0] == 0:
        raise TilewrightError(f"'{tensor.name}' must have one scale, above zero")
    return Quantization(float(scales[0]), int(zeros[0]))


def blank(tensor: FileTensor) -> NDArray[Any]:
    """What a variable holds before anything is written to it. As in TFLite, that is the zero point
    for int8, and otherwise 0."""
    limits.check_tensor(tensor.name, tensor.shape, graph_dtype(tensor))
    has_zero = tensor.dtype == "int8" and tensor.scales.size
    zero = tensor_quantization(tensor).zero if has_zero else -128 * (tensor.dtype == "uint8")
    return np.full(tensor.shape, zero, graph_dtype(tensor))


@dataclass
class Run:
    """What all the subgraphs share, in one walk over the model."""

    builder: GraphBuilder
    variables: Variables
    batch: int = 1
    call_count: int = 0
    constants: dict[FileTensor, Value] = field(default_factory=dict)
    quantizations: dict[FileTensor, Quantization] = field(default_factory=dict)
    dequantized: dict[Value, tuple[Value, FileTensor]] = field(default_factory=dict)
    """The int8 values that some floats were made from, and the tensor that gave their scale."""
    converted_parts: dict[tuple[FileOperator, Value], Value] = field(default_factory=dict)
    """What QUANTIZE and DEQUANTIZE have made of the parts of lists."""
    # By operator, from the last step of its loop: the constants that its converter made, and its
    # inputs with its results.
    latest_constants: dict[tuple[FileOperator, str], Value] = field(default_factory=dict)
    latest_results: dict[FileOperator, tuple[list[Operand], Sequence[Operand]]] = field(
        default_factory=dict
    )


class Conversion:
    """One call of one subgraph."""

    def __init__(self, run: Run, single: Conversion | None = None, is_called: bool = False) -> None:
        self.run, self.builder, self.batch = run, run.builder, run.batch
        self.single = single
        """With a batch, the same call in the walk for one sample."""
        self.is_called = is_called
        """Whether it is a loop's or a branch's, and not the model's own."""
        self._operands: dict[FileTensor, Operand] = {}
        self._callees: list[Conversion] = []

    def callee(self) -> Conversion:
        """That of the next subgraph which this one calls."""
        self.run.call_count += 1
        if self.run.call_count > limits.MAX_NODES:
            raise TilewrightError(
                "its loops have too many steps to unroll; export the body of the outer one as a "
                "model of its own, and call that in a loop"
            )
        single = self.single._callees[len(self._callees)] if self.single else None
        self._callees.append(Conversion(self.run, single, is_called=True))
        return self._callees[-1]

    def quantization(self, tensor: FileTensor) -> Quantization:
        """Checked once, however many operators ask."""
        if tensor not in self.run.quantizations:
            self.run.quantizations[tensor] = tensor_quantization(tensor)
        return self.run.quantizations[tensor]

    def set(self, tensor: FileTensor, operand: Operand) -> None:
        if tensor.is_variable:
            self.run.variables.write(tensor, self.as_value(operand, tensor.name))
        else:
            self._operands[tensor] = operand

    def operand(self, tensor: FileTensor) -> Operand:
        if tensor.is_variable:
            return self.run.variables.read(tensor, lambda: blank(tensor))
        return self._operands.get(tensor) or self._constant(tensor)

    def value(self, tensor: FileTensor) -> Value:
        operand = self.operand(tensor)
        if isinstance(operand, TensorList):
            operand = self._operands[tensor] = self.as_value(operand, tensor.name)
        return operand

    def as_value(self, operand: Operand, name: str) -> Value:
        return operand if isinstance(operand, Value) else operand.as_value(self.builder, name)

    def sample_shape(self, tensor: FileTensor) -> tuple[int, ...]:
        if self.single and tensor.is_variable:
            return tensor.shape
        return (self.single or self).operand(tensor).shape

    def _constant(self, tensor: FileTensor) -> Value:
        if tensor not in self.run.constants:
            if tensor.data is None:
                raise TilewrightError(f"'{tensor.name}' is read before anything computes it")
            data = (tensor.data ^ 128).view(np.int8) if tensor.dtype == "uint8" else tensor.data
            data = data.astype(graph_dtype(tensor), copy=False)
            self.run.constants[tensor] = self.builder.constant(data, f"{tensor.name}/constant")
        return self.run.constants[tensor]

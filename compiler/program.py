"""What the compiler produces: a DRAM image, and the steps that run on it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.config import Config
from tilewright.accel.isa import Instruction
from tilewright.compiler.graph.ir import Port
from tilewright.compiler.loops.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Layer:
    """What a report has one row for."""

    name: str
    ops: tuple[str, ...]
    device: Literal["accel", "host"]
    macs: int
    kernel: Kernel
    """As scheduled for the accelerator; a host layer's is not scheduled yet."""
    reason: str = ""
    """Why a host layer is not on the accelerator."""
    tiling: str = ""
    origins: tuple[tuple[str, int], ...] = ()
    """The model's operators that a host layer runs, each with a weight for its share of time."""

    def followed_by(self, rest: "Layer") -> "Layer":
        """One row for two parts of a node, such as two of the copies of a concatenation."""
        first, second = self.kernel, rest.kernel
        inputs, outputs = first.inputs + second.inputs, first.outputs + second.outputs
        kernel = Kernel(first.name, inputs, outputs, first.body + second.body)
        return replace(self, macs=self.macs + rest.macs, kernel=kernel)


@dataclass(frozen=True, eq=False)
class Segment:
    """One start of the accelerator, from cold scratchpads to its `end`."""

    entry: int
    instructions: tuple[Instruction, ...]
    layers: tuple[tuple[Layer, range], ...]
    """Each layer with the positions of its instructions. The last layer's include the `end`."""
    inputs: Mapping[int, int] = field(default_factory=dict)
    """The size, by address, of each tensor that it finds in DRAM, apart from constants."""
    outputs: Mapping[int, int] = field(default_factory=dict)
    """The same, of each that it leaves there."""


Argument = int | NDArray[Any]
"""An address in DRAM, or a constant that only the host reads."""


@dataclass(frozen=True, eq=False)
class HostCall:
    layer: Layer
    arguments: tuple[Argument, ...]
    """For the inputs of the layer's kernel, then its outputs."""


class Contents(Mapping[int, NDArray[Any]]):
    """Arrays by address. Each is made when it is first asked for, so timing packs no weights."""

    def __init__(self, makers: Mapping[int, Callable[[], NDArray[Any]]]) -> None:
        self._makers = makers

    def __getitem__(self, address: int) -> NDArray[Any]:
        return self._makers[address]()

    def __iter__(self) -> Iterator[int]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


class Binding(NamedTuple):
    port: Port
    address: int


@dataclass(frozen=True, eq=False)
class Program:
    """Addresses are offsets from wherever the image is loaded."""

    config: Config
    dram_bytes: int
    contents: Mapping[int, NDArray[Any]]
    """Weights, other constants and code, by address. The rest of DRAM may start as anything."""
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    steps: tuple[Segment | HostCall, ...]
    state: tuple[Binding, ...] = ()
    """What lasts between runs, which is in neither the inputs nor the outputs."""

    @property
    def segments(self) -> list[Segment]:
        return [step for step in self.steps if isinstance(step, Segment)]

    @property
    def layers(self) -> list[Layer]:
        found: list[Layer] = []
        for step in self.steps:
            found += [step.layer] if isinstance(step, HostCall) else [x for x, _ in step.layers]
        return found

    @property
    def initial_state(self) -> dict[int, NDArray[Any]]:
        return {address: np.asarray(port.initial) for port, address in self.state}

    def image(self) -> NDArray[np.uint8]:
        """A fresh DRAM with the contents and the initial state in place."""
        dram = np.zeros(self.dram_bytes, np.uint8)
        for address, data in itertools.chain(self.contents.items(), self.initial_state.items()):
            dram[address : address + data.nbytes] = data.reshape(-1).view(np.uint8)
        return dram

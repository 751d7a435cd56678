"""What the compiler produces: a DRAM image, and the steps that run on it."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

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


class Patch(NamedTuple):
    """A store whose DRAM address the host sets before the launch, by a position in an input."""

    instruction: int
    field: int
    """Where that address lies in DRAM, as 4 bytes, little-endian."""
    position: int
    """Where the position lies, as int32."""
    addresses: NDArray[Any]

    def address_for(self, position: int) -> int:
        return int(self.addresses[min(max(position, 0), len(self.addresses) - 1)])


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
    patches: tuple[Patch, ...] = ()

    def at_positions(self, positions: Mapping[int, int]) -> "Segment":
        """With the instructions for these positions, which are by their addresses."""
        instructions: list[Any] = list(self.instructions)
        for patch in self.patches:
            address = patch.address_for(positions[patch.position])
            instructions[patch.instruction] = replace(instructions[patch.instruction], dram=address)
        return replace(self, instructions=tuple(instructions)) if self.patches else self

    def patched(self, dram: NDArray[np.uint8]) -> "Segment":
        """The same, for the positions in DRAM. Its code there is changed to match."""
        positions = {
            p.position: np.ndarray((), "<i4", dram, p.position).item() for p in self.patches
        }
        for patch in self.patches:
            np.ndarray((), "<u4", dram, patch.field)[...] = patch.address_for(
                positions[patch.position]
            )
        return self.at_positions(positions)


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


class StateBinding(NamedTuple):
    port: Port
    address: int
    size_bytes: int
    places: NDArray[Any] | None = None
    """The byte at which each element lies, if it is a cache that is kept as weight tiles."""

    def read(self, dram: NDArray[np.uint8]) -> NDArray[Any]:
        value = self.port.value
        if self.places is None:
            return np.ndarray(value.shape, value.dtype, dram, self.address).copy()
        return np.asarray(dram[self.address + self.places].view(value.dtype))

    def stored(self, array: ArrayLike) -> NDArray[np.uint8]:
        """The bytes that hold these values."""
        data = np.ascontiguousarray(array, self.port.value.dtype).reshape(-1).view(np.uint8)
        if self.places is None:
            return data
        tiles = np.zeros(self.size_bytes, np.uint8)
        tiles[self.places.ravel()] = data
        return tiles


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
    state: tuple[StateBinding, ...] = ()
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

    def for_sample(self, sample: Mapping[str, NDArray[Any]]) -> "Program":
        """With the instructions that run on these inputs; itself, if they are always the same."""
        wanted = {patch.position for segment in self.segments for patch in segment.patches}
        positions = {at: int(sample[port.name][0]) for port, at in self.inputs if at in wanted}
        steps = (s.at_positions(positions) if isinstance(s, Segment) else s for s in self.steps)
        return replace(self, steps=tuple(steps)) if wanted else self

    @property
    def initial_state(self) -> dict[int, NDArray[Any]]:
        return {each.address: each.stored(np.asarray(each.port.initial)) for each in self.state}

    def image(self) -> NDArray[np.uint8]:
        """A fresh DRAM with the contents and the initial state in place."""
        dram = np.zeros(self.dram_bytes, np.uint8)
        for address, data in itertools.chain(self.contents.items(), self.initial_state.items()):
            dram[address : address + data.nbytes] = data.reshape(-1).view(np.uint8)
        return dram

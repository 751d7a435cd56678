"""One design point: compile each model for it and time the program. This is what workers run."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.metadata
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.serialize import graph_from_bytes, graph_to_bytes
from tilewright.compiler.tensorize.registry import INTRINSICS
from tilewright.explore.plug_ins import adopt
from tilewright.files import PathLike
from tilewright.modules.compilation import compile
from tilewright.modules.module import Module

RELEASE = importlib.metadata.version("tilewright")

_ROOMY = "large"
# The compiler's caches are not thread-safe, and threads would only share one interpreter lock.
_ONE_AT_A_TIME = threading.Lock()


class ModelCost(BaseModel):
    total_cycles: int
    utilization: float
    energy_joules_estimate: float
    host_seconds_estimate: float
    end_to_end_seconds: float | None = None
    launches: int | None = None
    launch_seconds_estimate: float = 0.0
    macs: int | None = None
    """The first release stored none of these four."""

    def completed(self, config: Config) -> ModelCost:
        """With what an earlier release did not store, from its other figures. Launches are free."""
        derived = {
            "end_to_end_seconds": self.seconds(config) + self.host_seconds_estimate,
            "macs": round(self.utilization * config.multipliers * self.total_cycles),
        }
        missing = {name: value for name, value in derived.items() if getattr(self, name) is None}
        return self.model_copy(update=missing)

    def seconds(self, config: Config) -> float:
        """The accelerator's own."""
        return self.total_cycles / config.clock_mhz / 1e6


class Outcome(BaseModel):
    """Each model's cost by its digest, or else the reason that there is none."""

    costs: dict[str, ModelCost] = {}
    reason: str | None = None
    """A failure may not be the design's fault, so it is never stored and gets another try."""


@dataclass(frozen=True)
class Workload:
    """A model in a form that can travel to a worker that has none of our files."""

    name: str
    graph: bytes
    pipeline: str
    intrinsics: tuple[str, ...]

    @classmethod
    def load(cls, model: PathLike | Graph, options: Mapping[str, Any]) -> Workload:
        module = compile(model, _ROOMY, device="sim", **options)
        name = model.name if isinstance(model, Graph) else str(model)
        if not module.program.segments:
            raise TilewrightError(
                f"no layer of {name} runs on the accelerator, so every design would cost the same. "
                "`tilewright inspect` gives the reasons; a float model needs --quantize."
            )
        # Without this, every worker would report it as its design's fault.
        INTRINSICS.require(module.source.intrinsics)
        # The name is left out so that a renamed file is still the same model.
        graph = graph_to_bytes(dataclasses.replace(module.source.graph, name="model"))
        return cls(name, graph, module.source.pipeline, module.source.intrinsics)

    @cached_property
    def digest(self) -> str:
        choices = repr((self.pipeline, self.intrinsics)).encode()
        return hashlib.sha256(choices + self.graph).hexdigest()[:32]

    def earlier_digests(self) -> Iterator[str]:
        """What a release that had fewer notes on the model would have known it by."""
        graph = graph_from_bytes(self.graph)
        for count in range(len(graph.notes)):
            earlier = graph_to_bytes(dataclasses.replace(graph, notes=graph.notes[:count]))
            yield dataclasses.replace(self, graph=earlier).digest

    def compile(self, config: Config) -> Module:
        graph = graph_from_bytes(self.graph)
        return compile(graph, config, pipeline=self.pipeline, intrinsics=self.intrinsics)


def evaluate(
    workloads: Sequence[Workload],
    keys: Mapping[str, Any],
    release: str,
    units: tuple[bytes, ...] = (),
) -> str:
    """The `Outcome` of the design with these configuration keys and packed units, as JSON."""
    if release != RELEASE:
        raise TilewrightError(
            f"a worker has Tilewright {RELEASE} and this machine has {release}. "
            "Install the same release on both."
        )
    with _ONE_AT_A_TIME:
        adopt(units)
        try:
            config, costs = Config.from_dict(keys), {}
        except TilewrightError as error:
            raise TilewrightError(f"a worker cannot build a design: {error}") from None
    for workload in workloads:
        try:
            with _ONE_AT_A_TIME:
                report = workload.compile(config).report()
        except TilewrightError as error:
            return Outcome(reason=f"{workload.name}: {error}").model_dump_json()
        costs[workload.digest] = ModelCost.model_validate(report, from_attributes=True)
    return Outcome(costs=costs).model_dump_json()

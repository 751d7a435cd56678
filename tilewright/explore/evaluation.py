"""One design point: compile each model for it and time the program. This is what workers run."""

from __future__ import annotations

import dataclasses
import hashlib
import importlib.metadata
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from tilewright.accel.config import Config
from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.ir import Graph
from tilewright.compiler.graph.serialize import graph_from_bytes, graph_to_bytes
from tilewright.compiler.program import Layer
from tilewright.compiler.tensorize.registry import INTRINSICS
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


class Outcome(BaseModel):
    """Each model's cost by its digest, or else the reason that there is none."""

    costs: dict[str, ModelCost] = {}
    reason: str | None = None
    final: bool = True
    """False for a failure that may not be the design's fault, and so is worth another try."""


@dataclass(frozen=True)
class Workload:
    """A model in a form that can travel to a worker that has none of our files."""

    name: str
    graph: bytes
    pipeline: str
    intrinsics: tuple[str, ...]
    host_ops: tuple[str, ...]
    """What runs on the host however much room the accelerator has."""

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
        host_ops = tuple(op for layer in _host_layers(module) for op in layer.ops)
        return cls(name, graph, module.source.pipeline, module.source.intrinsics, host_ops)

    @cached_property
    def digest(self) -> str:
        choices = repr((self.pipeline, self.intrinsics)).encode()
        return hashlib.sha256(choices + self.graph).hexdigest()[:32]

    def compile(self, config: Config) -> Module:
        graph = graph_from_bytes(self.graph)
        return compile(graph, config, pipeline=self.pipeline, intrinsics=self.intrinsics)

    def displaced_layer(self, module: Module) -> Layer | None:
        """A layer that fell to the host for want of room. It takes no accelerator cycles, which
        would make a design that is too small look fast."""
        layers = _host_layers(module)
        extra = Counter(op for layer in layers for op in layer.ops) - Counter(self.host_ops)
        return next((layer for layer in layers if extra.keys() & layer.ops), None)


def evaluate(workloads: Sequence[Workload], keys: Mapping[str, Any], release: str) -> str:
    """The `Outcome` of the design with these configuration keys, as JSON."""
    if release != RELEASE:
        raise TilewrightError(
            f"a worker has Tilewright {RELEASE} and this machine has {release}. "
            "Install the same release on both."
        )
    config, costs = Config().override(keys), {}
    for workload in workloads:
        try:
            with _ONE_AT_A_TIME:
                module = workload.compile(config)
                report = module.report()
        except TilewrightError as error:
            return Outcome(reason=f"{workload.name}: {error}", final=False).model_dump_json()
        if layer := workload.displaced_layer(module):
            reason = f"{workload.name}: cannot hold layer {layer.name}: {layer.reason}"
            return Outcome(reason=reason).model_dump_json()
        costs[workload.digest] = ModelCost.model_validate(report, from_attributes=True)
    return Outcome(costs=costs).model_dump_json()


def _host_layers(module: Module) -> list[Layer]:
    return [layer for layer in module.program.layers if layer.device == "host"]

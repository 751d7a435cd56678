"""Post-training quantisation of a float graph."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.accel.errors import TilewrightError
from tilewright.compiler.graph.folding import drop_dead_nodes
from tilewright.compiler.graph.ir import Graph, Value
from tilewright.compiler.loops.intrinsic import Intrinsic
from tilewright.compiler.ops.nn import LayerNorm
from tilewright.compiler.passes.cancel_transposes import cancel_transposes
from tilewright.compiler.passes.fold_constants import fold_constants
from tilewright.compiler.passes.simplify import simplify
from tilewright.compiler.quantize.annotate import Probe, annotate
from tilewright.compiler.quantize.calibration import Observer, Sample, Spread, observe_spreads
from tilewright.compiler.quantize.channel_gains import gains_to_convolutions
from tilewright.compiler.quantize.equalize import equalize
from tilewright.compiler.quantize.from_dynamic import without_dynamic_quantization
from tilewright.compiler.quantize.grids import Grid
from tilewright.compiler.quantize.lower import lower_to_integers
from tilewright.compiler.quantize.masks import gather_masks
from tilewright.compiler.quantize.norm_biases import move_norm_biases
from tilewright.compiler.quantize.norms import recognize_norms
from tilewright.compiler.quantize.outliers import split_outliers
from tilewright.compiler.quantize.overrides import resolve
from tilewright.compiler.quantize.precision import has_float_layers, is_layer
from tilewright.compiler.quantize.state import StateGrid
from tilewright.compiler.quantize.transfer import Findings, findings_of, spreads_from
from tilewright.compiler.target import Progress

_SAMPLES_COMPARED = 8
_NOTHING_NOTE = "Nothing was quantised: the model has no float32 convolution or matmul."


@dataclass(frozen=True)
class LayerError:
    """How far a layer's result is from the float model's, the error of earlier layers included."""

    name: str
    op: str
    result_dtype: str  # int8 or int16; int32 where the sums are kept wide; or float32
    relative_error: float  # the RMS of the difference over the RMS of the float result
    precision: str = "int8"  # of what it reads: int8, int16 or float


class Scales(NamedTuple):
    """What one calibration found, which serves the model at any size."""

    findings: list[Findings]
    precision: dict[str, str]
    notes: list[str]
    state: tuple[StateGrid, ...] = ()
    """All sizes keep state on these grids, so that each can carry on from another."""

    def applied(self, graph: Graph) -> Graph:
        """The graph in integers. Nothing runs."""
        if self.findings:
            passes = itertools.chain(self.findings, itertools.repeat(self.findings[-1]))
            graph = without_dynamic_quantization(graph)
            grids = {
                name: Grid.whole(dtype, scale, zero) for name, dtype, scale, zero in self.state
            }
            probed = _in_integers(
                graph, self.precision, lambda g: spreads_from(next(passes), g), grids
            )
            graph = _without_probes(*probed)
        return replace(graph, notes=tuple(dict.fromkeys([*graph.notes, *self.notes])))


def quantize_with_notes(
    graph: Graph,
    samples: Sequence[Sample],
    samples_note: str,
    intrinsics: Sequence[Intrinsic],
    threads: int,
    progress: Progress | None,
    precision: Mapping[str, str],
    findings: list[Findings] | None = None,
) -> tuple[Graph, list[LayerError]]:
    """As `quantize`, for any graph. Its notes then say what was done, and how well."""
    graph = without_dynamic_quantization(graph)
    if not has_float_layers(graph):
        if precision:
            raise TilewrightError("precision: the model has no float32 convolution or matmul")
        return replace(graph, notes=(*graph.notes, _NOTHING_NOTE)), []
    graph, errors = quantize(graph, samples, intrinsics, threads, progress, precision, findings)
    notes = [samples_note]
    if worst := max(errors, key=lambda error: error.relative_error, default=None):
        notes.append(
            f"The largest quantisation error is {worst.relative_error:.1%}, at '{worst.name}'."
        )
    return replace(graph, notes=(*graph.notes, *notes)), errors


def quantize(
    graph: Graph,
    samples: Sequence[Sample],
    intrinsics: Sequence[Intrinsic] = (),
    threads: int = 1,
    progress: Progress | None = None,
    precision: Mapping[str, str] | None = None,
    findings: list[Findings] | None = None,
) -> tuple[Graph, list[LayerError]]:
    """The graph in integers, and the error of each layer.

    Inputs and outputs keep their types. The host's `intrinsics` and `threads` only speed up the
    runs on the calibration samples. `precision` sets that of some layers, by patterns of names.
    What each pass over the samples finds is added to `findings`, for `Scales`.
    """
    passes: list[tuple[Observer, dict[Value, Spread]]] = []

    def each(description: str, chosen: Sequence[Sample]) -> Iterator[Sample]:
        for done, sample in enumerate(chosen):
            if progress:
                progress(description, done, len(chosen))
            yield sample

    def calibrate(prepared: Graph) -> dict[Value, Spread]:
        description = "Calibrating again" if passes else "Calibrating"
        passes.clear()
        observer = Observer(prepared, intrinsics, threads)
        passes.append((observer, observe_spreads(prepared, observer, each(description, samples))))
        if findings is not None:
            findings.append(findings_of(prepared, passes[0][1]))
        return passes[0][1]

    probed, probes = _in_integers(graph, precision or {}, calibrate)
    ((exact, spreads),) = passes
    exact.reset()
    seen = probed.outputs[len(graph.outputs) :]
    approximate, energies = Observer(probed, intrinsics, threads), np.zeros((len(probes), 2))
    for sample in each("Measuring errors", samples[:_SAMPLES_COMPARED]):
        exact.run(sample)
        approximate.run(sample)
        for energy, probe, port in zip(energies, probes, seen, strict=True):
            energy += _energies(
                probe, exact[probe.exact], approximate[port.value], spreads[probe.exact]
            )
    errors = [
        LayerError(
            probe.layer.name,
            probe.layer.op.labels[0],
            probe.result_dtype,
            math.sqrt(noise / signal) if signal else 0.0,
            probe.precision,
        )
        for probe, (noise, signal) in zip(probes, energies, strict=True)
    ]
    return _without_probes(probed, probes), errors


def _in_integers(
    given: Graph,
    precision: Mapping[str, str],
    calibrate: Callable[[Graph], dict[Value, Spread]],
    state_grids: Mapping[str, Grid] | None = None,
) -> tuple[Graph, list[Probe]]:
    """The graph has one more output for each probe."""
    graph = simplify(recognize_norms(fold_constants(given)))
    graph = move_norm_biases(gains_to_convolutions(gather_masks(graph)))
    overrides = resolve(precision, given, graph)
    _check_weights(graph)
    spreads = calibrate(graph)
    if (split := split_outliers(graph, spreads, overrides)) is not graph:
        graph, spreads = split, calibrate(split)
    annotated, probes = annotate(*equalize(graph, spreads, overrides), overrides, state_grids)
    in_float = {name for name, wish in overrides.items() if wish == "float"}
    norms = (n for n in graph.nodes if isinstance(n.op, LayerNorm) and n.inputs[0] in spreads)
    typical = {norm.name: spreads[norm.inputs[0]].typical for norm in norms}
    lowered = lower_to_integers(
        annotated, within_a_step=False, in_float=in_float, typical_inputs=typical
    )
    return lowered, probes


def _without_probes(probed: Graph, probes: Sequence[Probe]) -> Graph:
    own = probed.outputs[: len(probed.outputs) - len(probes)]
    # Transposes that are left can now follow a rounding, and move a quarter of the bytes.
    return cancel_transposes(drop_dead_nodes(replace(probed, outputs=own)))


def _energies(
    probe: Probe, exact: NDArray[Any], approximate: NDArray[Any], spread: Spread
) -> tuple[float, float]:
    """Of the error, and of the float result."""
    is_finite = np.isfinite(exact)
    signal, result = exact[is_finite].astype(np.float64), approximate[is_finite]
    if probe.result_dtype in ("int8", "int16"):
        # Logits that count for nothing may lie outside their range, where no error matters.
        held = np.clip(signal, spread.low, spread.high)
        signal, result = held, np.where(held == signal, result, held)
    return np.square(result - signal).sum(), np.square(signal).sum()


def _check_weights(graph: Graph) -> None:
    for node in filter(is_layer, graph.nodes):
        if any(v.data is not None and not np.isfinite(v.data).all() for v in node.inputs):
            raise TilewrightError(f"cannot quantise '{node.name}': its weights are not all finite")

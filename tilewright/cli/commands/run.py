"""tilewright run"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tilewright.cli.commands.report import Showing
from tilewright.cli.console import progress_bar
from tilewright.cli.options import (
    Compiling,
    Device,
    Feeding,
    Hardware,
    Model,
    output_file,
    quantization_text,
    with_option_groups,
)
from tilewright.files import check_outputs, write_text

if TYPE_CHECKING:
    from tilewright.modules.module import Module, Result

_TOP_CLASSES = 5
_DEVICES_THAT_MUST_RUN = ("rtl", "opencl")
"""Their reports say what the device did. On the others, values are computed only on request."""


@with_option_groups
def run(
    model: Model,
    hardware: Hardware,
    compiling: Compiling,
    feeding: Feeding,
    showing: Showing,
    device: Device = None,
    output: Annotated[Path | None, output_file("--output", "Write the outputs as .npz.")] = None,
    json: Annotated[Path | None, output_file("--json", "Write the report as JSON.")] = None,
    waves: Annotated[Path | None, output_file("--waves", "Write the RTL's waveform.")] = None,
    what_if: Annotated[
        bool, Option("--what-if", help="Measure what doubling each resource would gain.")
    ] = False,
) -> None:
    """Compile a model, run it and show where the time went."""
    inputs = (model, hardware.config, feeding.input, *compiling.files)
    check_outputs((output, json, waves, *showing.files), inputs)
    feeding.check()
    with progress_bar() as progress:
        module = compiling.compile(
            model, hardware, progress, every_layer=showing.per_layer, device=device
        )
        result = None
        if feeding.input or output or waves or module.source.device in _DEVICES_THAT_MUST_RUN:
            result = module.run(feeding.read(module), waves=waves, progress=progress)
        report = result.report if result else module.report()
        trials = module.what_if(progress) if what_if else []
    report = report.model_copy(update={"what_if": trials})
    if result and output:
        from tilewright.runtime.array_files import write_arrays

        write_arrays(output, result.outputs)
    if json:
        write_text(json, report.to_json())
    above = quantization_text(module)
    showing.show(report, lines_above=len(above.split(allow_blank=True)) if above else 0)
    if result and feeding.is_image:
        _print_top_classes(module, result)


def _print_top_classes(module: "Module", result: "Result") -> None:
    """A classifier is a model with one output, which is one score per class."""
    ports = module.source.graph.results
    scores = result.outputs[ports[0].name].squeeze().astype(float)
    if len(ports) == 1 and scores.ndim == 1:
        scores = (scores - ports[0].zero_point) * (ports[0].scale or 1)
        best = (-scores).argsort(kind="stable")[:_TOP_CLASSES]
        print("Top classes: " + ", ".join(f"{index} ({scores[index]:.3g})" for index in best))

"""tilewright compile"""

from pathlib import Path
from typing import Annotated

from typer import Option

from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import plain, progress_bar
from tilewright.cli.options import Compiling, Device, Hardware, Model, with_option_groups
from tilewright.files import check_outputs


@with_option_groups
def compile(
    model: Model,
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The module to write.")],
    hardware: Hardware,
    compiling: Compiling,
    device: Device = None,
    dump: Annotated[
        Path | None, Option("--dump", metavar="DIR", help="Write the IR after each stage.")
    ] = None,
    triple: Annotated[
        str | None,
        Option(
            "--triple",
            metavar="TRIPLE",
            help="Write an object file and a C header for a processor, such as riscv64-linux-gnu.",
        ),
    ] = None,
    in_place: Annotated[
        bool,
        Option(
            "--in-place",
            help="With --triple: the object holds the model's memory, so weights need no copy.",
        ),
    ] = False,
) -> None:
    """Compile a model to a .twm module. The other commands take that as a model."""
    if in_place and triple is None:
        raise TilewrightError("--in-place is for an object file, and needs --triple")
    outputs = [output]
    if triple is not None:
        from tilewright.compiler.host.cross import cpu_for_triple
        from tilewright.modules.module import object_header_path

        cpu_for_triple(triple)
        outputs.append(object_header_path(output))
    check_outputs(outputs, (model, hardware.config, *compiling.files))
    with progress_bar() as progress:
        module = compiling.compile(model, hardware, progress, device=device, dump=dump)
    written = str(output)
    if triple is None:
        module.save(output)
    else:
        written += f" and {module.save_object(output, triple, in_place=in_place)}"
    devices = [layer.device for layer in module.program.layers]
    print(
        f"Wrote {plain(written)}. Layers: {devices.count('accel')} on the accelerator, "
        f"{devices.count('host')} on the host."
    )

"""tilewright rtl"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tilewright.accel.errors import TilewrightError
from tilewright.cli.console import plain, progress_bar
from tilewright.cli.options import MODEL_HELP, Compiling, Feeding, Hardware, with_option_groups
from tilewright.files import make_folder


@with_option_groups
def rtl(
    output: Annotated[Path, Option("-o", "--output", metavar="DIR", help="The folder to fill.")],
    hardware: Hardware,
    compiling: Compiling,
    feeding: Feeding,
    model: Annotated[
        str | None, Argument(metavar="MODEL", help=MODEL_HELP, show_default=False)
    ] = None,
) -> None:
    """Export Verilog, a register map and a C driver. A model adds a self-checking bench."""
    from tilewright.hw_rtl.export import check_folder, export

    if model is None and (feeding != Feeding() or compiling != Compiling()):
        raise TilewrightError("options that compile or feed a model were given, and no MODEL")
    feeding.check()
    config, image = hardware.load(model), None
    check_folder(make_folder(output), with_image=model is not None)
    with progress_bar() as progress:
        if model is not None:
            from tilewright.hardware.rtl_export import build_image

            module = compiling.compile(model, hardware, progress, device="sim")
            image = build_image(module, feeding.read(module))
        if progress:
            progress("Writing Verilog", 0, 1)
        files = export(config, output, image)
    print(f"Wrote {len(files)} files to {plain(str(output))}; README.md describes them.")
    if image is not None:
        sample = (
            plain(f"the first sample of {feeding.input}") if feeding.input else "a random sample"
        )
        print(f"`make` there runs the test bench, on {sample}.")

"""tilewright config"""

from typing import Annotated

from typer import Argument

from tilewright.accel.errors import TilewrightError
from tilewright.cli.options import Hardware, Plugins, with_option_groups


@with_option_groups
def config(
    hardware: Hardware,
    plugins: Plugins,
    preset: Annotated[
        str | None,
        Argument(metavar="[PRESET]", help="tiny, default, large, a board or a TOML file."),
    ] = None,
) -> None:
    """Print a commented configuration file to start from."""
    from tilewright.accel.config_file import to_toml

    if preset and hardware.config:
        raise TilewrightError("give a preset or --config, not both")
    print(to_toml(Hardware(preset or hardware.config, hardware.changes).load()), end="")

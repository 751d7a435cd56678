"""A folder with all that a board needs: gateware, firmware and instructions."""

import contextlib
import filecmp
import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tilewright.accel.boards import Board
from tilewright.accel.config import Config
from tilewright.accel.config_file import to_toml
from tilewright.accel.errors import TilewrightError
from tilewright.hw_rtl.export.files import driver_files
from tilewright.hw_rtl.soc import bitstream
from tilewright.hw_rtl.soc.firmware import Firmware, Model, build_boot_rom, build_firmware
from tilewright.hw_rtl.soc.gateware import ROM_FILE, write_gateware
from tilewright.hw_rtl.soc.tools import render

_HEADING = "# A Tilewright system"
_ENTRIES = ("README.md", "config.toml", "firmware", "gateware")
"""The first marks the others as a project's."""


def write_firmware(
    board: Board, config: Config, model: Model, folder: Path, *, simulated: bool
) -> Firmware:
    """With the gateware, which decides its headers."""
    write_gateware(board, config, folder, simulated=simulated)
    for name, text in driver_files(config).items():
        (folder / "firmware" / name).write_text(text, encoding="utf-8")
    return build_firmware(model, folder / "firmware")


def write_project(board: Board, config: Config, model: Model, folder: Path) -> None:
    firmware = write_firmware(board, config, model, folder, simulated=False)
    rom = build_boot_rom(folder / "firmware")
    words = struct.iter_unpack("<I", rom + bytes(-len(rom) % 4))
    readme = render(
        "README.md",
        heading=_HEADING,
        board=board,
        config=config,
        model=model,
        is_routable=bitstream.is_routable(board),
        firmware_bytes=len(firmware.image),
    )
    files = {
        f"gateware/{ROM_FILE}": "".join(f"{word:08x}\n" for (word,) in words),
        "config.toml": to_toml(config),
        "README.md": readme,
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    bitstream.write_scripts(board, folder / "gateware")


def check_folder(folder: Path) -> None:
    """Anyone may have files of these names, so only those of an earlier project are replaced."""
    with contextlib.suppress(OSError):
        if (folder / _ENTRIES[0]).read_bytes().startswith(_HEADING.encode()):
            return
    if taken := [name for name in _ENTRIES if (folder / name).exists()]:
        raise TilewrightError(
            f"{folder / taken[0]} is not from an earlier `tilewright soc` and would be "
            "overwritten. Choose another folder."
        )


@contextlib.contextmanager
def replacing_project(folder: Path) -> Iterator[Path]:
    """Gives an empty folder, whose contents take the place of the earlier project's at the end.
    Gateware that has not changed keeps its bitstream; that of an earlier design goes."""
    with tempfile.TemporaryDirectory(prefix="tilewright-") as scratch:
        yield Path(scratch)
        check_folder(folder)
        try:
            is_kept = _holds_all(folder / "gateware", Path(scratch, "gateware"))
            entries = [name for name in _ENTRIES if not (is_kept and name == "gateware")]
            with tempfile.TemporaryDirectory(".part", ".tilewright-", folder) as drafts:
                # Copying takes a while, so it is over before the earlier project is touched.
                for name in entries:
                    shutil.move(Path(scratch, name), drafts)
                for name in entries:
                    if (folder / name).is_dir():
                        (folder / name).rename(Path(drafts, f"earlier-{name}"))
                for name in entries:
                    Path(drafts, name).replace(folder / name)
        except OSError as error:
            raise TilewrightError(f"cannot write to {folder}: {error.strerror}") from None


def _holds_all(folder: Path, new: Path) -> bool:
    names = [path.name for path in new.iterdir()]
    same, _, _ = filecmp.cmpfiles(folder, new, names, shallow=False)
    return len(same) == len(names)

"""Renders the exported files and writes them."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

from tilewright.accel.codec import decode
from tilewright.accel.config import Config
from tilewright.accel.config_file import to_toml
from tilewright.accel.dram_timing import bank_timing
from tilewright.accel.driver import MAX_CACHE_LINE_BYTES, DriverResult
from tilewright.accel.errors import TilewrightError
from tilewright.accel.isa import ISA_VERSION
from tilewright.accel.machine import machine_of
from tilewright.accel.source_templates import source_templates
from tilewright.accel.timing import BURST_BEATS
from tilewright.hw_rtl import registers
from tilewright.hw_rtl.bench.watchdog import patience_cycles
from tilewright.hw_rtl.export.image import Image
from tilewright.hw_rtl.names import TOP_MODULE
from tilewright.hw_rtl.netlist import verilog_file

FORMAT_VERSION = 1
_DRIVER_TEMPLATES = ("tilewright.h", "tilewright.c")
_DESIGN_TEMPLATES = ("README.md", "registers.md", *_DRIVER_TEMPLATES)
_IMAGE_TEMPLATES = ("image.h", "testbench.v", "dram_model.v", "Makefile")
# The first of each set marks the others as an export's.
_DESIGN_FILES = (f"{TOP_MODULE}.v", "config.toml", *_DESIGN_TEMPLATES)
_IMAGE_FILES = ("expected.bin", "patches.bin", "dram.bin", *_IMAGE_TEMPLATES)


def export(
    config: Config, directory: str | os.PathLike[str], image: Image | None = None
) -> list[Path]:
    """Write the design into `directory`, and with an `image` a self-checking test bench too.
    Returns the files. An earlier export is replaced; other files are left alone."""
    folder = Path(directory)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_folder(folder, with_image=image is not None)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            contents = _contents(config, image)
            for name, content in contents.items():
                with Path(staging, name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                with contextlib.suppress(OSError):  # It may be new, or on a disk with no modes.
                    shutil.copymode(folder / name, Path(staging, name))
            if image is None and _is_exported(folder, _IMAGE_FILES):
                for name in reversed(_IMAGE_FILES):  # They were made for the earlier design.
                    (folder / name).unlink(missing_ok=True)
            names = [name for name in _DESIGN_FILES + _IMAGE_FILES if name in contents]
            return [Path(staging, name).replace(folder / name) for name in names]
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise TilewrightError(f"cannot export to the folder {folder}: {reason}") from None


def check_folder(folder: Path, with_image: bool) -> None:
    """Any project has a README and a Makefile, so only those of an export may be replaced."""
    for names in (_DESIGN_FILES, _IMAGE_FILES)[: 1 + with_image]:
        taken = [name for name in names if (folder / name).exists()]
        if taken and not _is_exported(folder, names):
            raise TilewrightError(
                f"{folder / taken[0]} is not from an earlier export and would be overwritten. "
                "Choose another folder."
            )


def _is_exported(folder: Path, names: tuple[str, ...]) -> bool:
    return (folder / _DESIGN_FILES[0]).exists() and (folder / names[0]).exists()


def driver_files(config: Config) -> dict[str, str]:
    return _rendered(_DRIVER_TEMPLATES, config, None)


def _rendered(names: tuple[str, ...], config: Config, image: Image | None) -> dict[str, str]:
    templates = source_templates(Path(__file__).with_name("templates"))
    # Names come from model files, and go into comments, strings and tables.
    templates.filters["plain"] = lambda name: re.sub(r"[^A-Za-z0-9_./:;-]", "_", name)
    context = _context(config, image)
    return {name: templates.get_template(f"{name}.j2").render(context) for name in names}


def _contents(config: Config, image: Image | None) -> dict[str, bytes]:
    contents = {
        f"{TOP_MODULE}.v": verilog_file(config).read_bytes(),
        "config.toml": to_toml(config).encode(),
    }
    names = _DESIGN_TEMPLATES + (_IMAGE_TEMPLATES if image else ())
    contents |= {name: text.encode() for name, text in _rendered(names, config, image).items()}
    if image:
        contents["dram.bin"] = image.dram
        contents["patches.bin"] = b"".join(s.data for step in image.steps for s in step.patches)
        contents["expected.bin"] = b"".join(s.data for step in image.steps for s in step.expected)
    return contents


def _context(config: Config, image: Image | None) -> dict[str, Any]:
    from tilewright.hw_rtl.wrapper import axi_ports

    machine = machine_of(config)
    programs = [decode(image.dram[step.entry :], config) for step in image.steps] if image else []
    return {
        "config": config,
        "image": image,
        "ports": axi_ports(config),
        "map": registers,
        "registers": registers.register_map(machine.engines),
        "machine": machine,
        "results": DriverResult,
        "cache_line_bytes": MAX_CACHE_LINE_BYTES,
        "patience_cycles": max((patience_cycles(p, config) for p in programs), default=0),
        "burst_beats": BURST_BEATS,
        "bank_timing": bank_timing(config),
        "format_version": FORMAT_VERSION,
        "isa_version": ISA_VERSION,
    }

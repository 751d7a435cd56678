"""Jinja, set up to write source files: C, Verilog, Makefiles."""

from pathlib import Path

import jinja2


def source_templates(folder: Path) -> jinja2.Environment:
    """A line with only a statement on it leaves nothing, and an unknown name is an error."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )

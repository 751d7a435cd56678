"""The first release, as a peer: its sources from git, laid out as pip would install them."""

import compileall
import contextlib
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.tables import ROOT

COMMIT = "dcd4b44"
_INNER_PACKAGES = ("accel", "compiler", "hw_rtl", "sim", "tensorize_intrins")


@contextlib.contextmanager
def released_sources() -> Iterator[Path]:
    """A temporary folder, from which that release is imported if it comes first on the path."""
    command = ["git", "archive", COMMIT, "tilewright", *_INNER_PACKAGES]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
        for package in _INNER_PACKAGES:
            (folder / package).rename(folder / "tilewright" / package)
        compileall.compile_dir(folder, quiet=1)
        yield folder

"""What the first release's manual and examples told users to write runs today, unchanged.

They are read from Git, so that no edit can reach them."""

import io
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing

import numpy as np
import pytest

from benchmarks.released import COMMIT
from support.eda import require_tool
from support.manual import blocks
from support.onnx_models import floats, make_model, node, saved
from support.opencl import require_opencl
from support.registries import scratch_registries
from support.sessions import Session
from support.shared import ROOT
from support.torch_examples import require_fashion_mnist, require_timms_weights
from support.units import absolute_unit
from tilewright import hw

full = pytest.mark.full

PYTHON_PAGES = {
    "compiler.md": (),
    "configuration.md": (),
    "extending.md": (),
    "exploration.md": full,
    "getting-started.md": full,
    "host.md": full,
    "models.md": full,
    "rtl.md": full,
    "tuning.md": full,
}
COMMAND_PAGES = (
    *("README.md", "configuration.md", "exploration.md", "getting-started.md", "host.md"),
    *("models.md", "reports.md", "rtl.md", "tuning.md"),
)
TAKES_MINUTES = ("tilewright synth", "make -C")
"""Today's manual has the same commands, which `test_docs.py` runs."""

EXAMPLES = {
    "custom_operator.py": None,
    "custom_pipeline.py": None,
    "fashion_mnist.py": require_fashion_mnist,
    "fuse_by_kind.py": None,
    "fuse_elementwise.py": None,
    "opencl_matmul.py": require_opencl,
    "tensorize_gemv.py": lambda: require_tool("cc", "gcc"),
    "timm_resnet18.py": require_timms_weights,
    "tune_matmul.py": None,
}
"""Each checks its own results. Beside it is what skips the test if the machine lacks something."""

CHECKS_AN_INSTRUCTION = 'te.accelerator_intrinsic("vector_absolute"'
"""One snippet checks an instruction that its page added by editing the package's own source."""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder with that release's pages, and its `examples`."""
    command = "git", "archive", COMMIT, "README.md", "docs", "examples"
    done = shutil.which("git") and subprocess.run(command, cwd=ROOT, capture_output=True)
    if not done or done.returncode:
        pytest.skip(f"needs a Git clone with its history, back to {COMMIT}")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        for member in (member for member in archive if member.isfile()):
            path = folder / member.name.removeprefix("docs/")
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return folder


@pytest.fixture
def session(release, tmp_path):
    shutil.copytree(release / "examples", tmp_path / "examples")
    with closing(Session(tmp_path)) as session:
        yield session


def python_of(page):
    return [code for language, code in blocks(page) if language == "python"]


def commands_of(page):
    """Cycle counts have changed since, so what a `console` block shows is not compared."""
    for language, code in blocks(page):
        if language == "console":
            yield "sh", re.match(r"\$ ((?:.*\\\n)*.*)", code)[1]
        elif language == "sh":
            lines = [re.split(r" && (?=make)", line) for line in code.splitlines()]
            parts = [part for line in lines for part in line]
            yield "sh", "\n".join(part for part in parts if not part.startswith(TAKES_MINUTES))
        elif language == "c":
            yield language, code


def test_nothing_of_the_release_is_left_out_here(release):
    pages = list(release.glob("*.md"))
    assert {page.name for page in pages if python_of(page)} == set(PYTHON_PAGES)
    assert {page.name for page in pages if any(commands_of(page))} == set(COMMAND_PAGES)
    assert {path.name for path in release.glob("examples/*.py")} == set(EXAMPLES)


@pytest.mark.parametrize("name", [pytest.param(n, marks=m) for n, m in PYTHON_PAGES.items()])
def test_a_pages_python_runs(name, release, session):
    script = "".join(c for c in python_of(release / name) if CHECKS_AN_INSTRUCTION not in c)
    if "import torch" in script:
        pytest.importorskip("torch", reason="needs the torch extra")
    session.run("python", script)


@pytest.mark.parametrize("device", ["sim", pytest.param("rtl", marks=full)])
def test_the_check_of_a_new_instruction_passes_on_a_unit_that_has_it(
    device, release, monkeypatch, capsys
):
    (code,) = (c for c in python_of(release / "extending.md") if CHECKS_AN_INSTRUCTION in c)
    (release / "check.py").write_text(code, encoding="utf-8")
    monkeypatch.setattr(sys, "argv", ["check.py", device])
    with scratch_registries():
        hw.register_unit(absolute_unit())
        runpy.run_path(str(release / "check.py"), run_name="__main__")
    assert capsys.readouterr().out.startswith("vector_absolute")


@full
@pytest.mark.parametrize("name", COMMAND_PAGES)
def test_a_pages_commands_run(name, release, session):
    if name == "models.md":
        model = make_model([node("MatMul", "x w", "y")], {"x": (1, 16)}, {"w": floats(16, 8)})
        saved(model, session.folder).rename(session.folder / "net.onnx")
        np.save(session.folder / "samples.npy", floats(5, 16))
    for language, code in commands_of(release / name):
        session.run(language, code)


@full
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, session):
    if require := EXAMPLES[name]:
        require()
    assert session.output_of(sys.executable, f"examples/{name}")

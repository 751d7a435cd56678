"""Every command and snippet of the manual runs, in the order of its page, in an empty folder."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from distributed import Client

from support.eda import require_tool
from support.exploring import free_address
from support.manual import BLOCK, PAGES, blocks
from support.shared import ROOT, model_file

RUN_HERE = ("python", "sh", "console", "c")
NOT_COMMANDS = ("text", "toml")
RUN_ELSEWHERE = {
    ("README.md", "shell"): "test_installs.py",
    ("benchmarks.md", "shell"): "test_installs.py",
    ("getting-started.md", "shell"): "test_installs.py",
    ("compiler.md", "python"): "test_compiler_docs.py",
    ("extending.md", "python"): "test_compiler_docs.py",
    ("isa.md", "asm"): "accel/test_reference.py",
    ("models.md", "python"): "tilewright/test_quantization.py",
    ("models.md", "sh"): "tilewright/test_quantization.py",
    ("reports.md", "console"): "tilewright/report/test_manual.py",
    ("tuning.md", "python"): "tilewright/tuners/test_manual.py",
}
QUICK = ("configuration.md",)
MODEL_FILES = {"model.tflite": "resnet8", "kws.tflite": "kws"}


def runnable(page):
    return [
        (language, code)
        for language, code in blocks(page)
        if language not in NOT_COMMANDS and (page.name, language) not in RUN_ELSEWHERE
    ]


@pytest.fixture
def address():
    return free_address()


@pytest.fixture
def output_of(tmp_path, address):
    """Runs a command. What it leaves in the background lasts until the end of the page."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "COLUMNS": "80", "SCHEDULER": address}
    groups = []

    def run(*command):
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = subprocess.Popen(
                command, cwd=tmp_path, env=environment, stdout=out, stderr=err, process_group=0
            )
            groups.append(process.pid)
            process.wait()
            out.seek(0), err.seek(0)
            assert process.returncode == 0, f"{command[-1]}\n{out.read()}{err.read()}"
            return out.read()

    yield run
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.full] * (page.name not in QUICK))
        for page in PAGES
        if runnable(page)
    ],
)
def test_a_page_does_what_it_says(page, tmp_path, output_of, address):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for language, code in runnable(page):
        for name in (name for name in MODEL_FILES if name in code):
            shutil.copyfile(model_file(MODEL_FILES[name]), tmp_path / name)
        if "make -C" in code:
            require_tool("verilator")
        if language == "python":
            (tmp_path / "snippet.py").write_text(code, encoding="utf-8")
            output_of(sys.executable, "snippet.py")
        elif language == "c":
            require_tool("riscv64-linux-gnu-gcc", "gcc-riscv64-linux-gnu")
            require_tool("qemu-riscv64", "qemu-user")
            (tmp_path / "main.c").write_text(code, encoding="utf-8")
            output_of("riscv64-linux-gnu-gcc", "-static", "main.c", "net.o", "-lm", "-o", "main")
            output_of("qemu-riscv64", "main")
        elif language == "sh":
            output_of("bash", "-euc", code)
            if "dask scheduler" in code:
                Client(address, timeout=120, set_as_default=False).close()
        else:
            command, shown = code.removeprefix("$ ").split("\n", 1)
            pattern = "(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
            printed = output_of("bash", "-euc", command)
            assert re.fullmatch(pattern, printed), printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_the_tests(page):
    assert [code for language, code in runnable(page) if language not in RUN_HERE] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []

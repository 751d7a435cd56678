"""Every command and snippet of the manual runs, in the order of its page, in an empty folder."""

import re
import shutil
from contextlib import closing

import pytest

from support.manual import BLOCK, PAGES, blocks, leads_somewhere
from support.sessions import Session
from support.shared import ROOT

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
PRODUCT = ("accel", "compiler", "hw_rtl", "sim", "tensorize_intrins", "tilewright")
QUICK = ("configuration.md",)


def runnable(page):
    return [
        (language, code)
        for language, code in blocks(page)
        if language not in NOT_COMMANDS and (page.name, language) not in RUN_ELSEWHERE
    ]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.full] * (page.name not in QUICK))
        for page in PAGES
        if runnable(page)
    ],
)
def test_a_page_does_what_it_says(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    with closing(Session(tmp_path)) as session:
        for language, code in runnable(page):
            if language == "console":
                command, shown = code.removeprefix("$ ").split("\n", 1)
                pattern = "(?:.*\n)*".join(map(re.escape, shown.split("...\n")))
                printed = session.run("sh", command)
                assert re.fullmatch(pattern, printed), printed
            else:
                session.run(language, code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_block_escapes_the_tests(page):
    assert [code for language, code in runnable(page) if language not in RUN_HERE] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    links = re.findall(r"\]\((?!http)([^)]*)\)", text)
    whole = [page.name + link if link.startswith("#") else link for link in links]
    assert [link for link in whole if not leads_somewhere(page.parent / link)] == []


def test_every_page_that_the_product_names_exists():
    """A message names one as `docs/NAME.md`, with any anchor, so that this finds it."""
    files = (path for folder in PRODUCT for path in (ROOT / folder).rglob("*"))
    sources = (path for path in files if path.is_file() and "__pycache__" not in path.parts)
    text = "\n".join(path.read_text(encoding="utf-8") for path in sources)
    named = set(re.findall(r"\bdocs/[\w/-]+(?:\.\w+)?(?:#[\w-]+)?", text))
    assert named and [link for link in named if not leads_somewhere(ROOT / link)] == []
    assert re.findall(r"manual's page|see the manual", text, re.IGNORECASE) == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []

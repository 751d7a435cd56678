"""The pages of the manual, and their fenced blocks."""

import re

from support.shared import ROOT

BLOCK = re.compile(r"^```(\w*)[^\n]*\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    """The language and the text of each."""
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def code_of(name, language):
    """The blocks of one language on a page under docs/, as one text."""
    return "".join(code for found, code in blocks(ROOT / "docs" / name) if found == language)

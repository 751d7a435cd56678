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


def leads_somewhere(link):
    """Whether the file of a path exists, and has any heading that the path names after a `#`."""
    name, _, anchor = link.name.partition("#")
    path = link.with_name(name)
    if not anchor or not path.exists():
        return path.exists()
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text(encoding="utf-8")), re.M)
    return anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]

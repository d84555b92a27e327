"""The manual, as the tests read it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read_page(name):
    return (ROOT / name).read_text()


def list_blocks(language):
    """Return each fenced block of that language, by its page and line."""
    blocks = {}
    for page in PAGES:
        text = page.read_text()
        for found in re.finditer(rf"^( *)```{language}\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL):
            line = text.count("\n", 0, found.start()) + 1
            blocks[f"{page.relative_to(ROOT)}:{line}"] = re.sub(rf"(?m)^{found[1]}", "", found[2])
    return blocks


def read_column(page, heading):
    """Return the `code` words in the column of that heading, in whichever tables of the page have it."""
    words, column = set(), None
    for line in read_page(page).splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if not cells:
            column = None
        elif column is None:
            column = cells.index(heading) if heading in cells else -1
        elif column >= 0:
            words.update(re.findall(r"`([^`]+)`", cells[column]))
    return words


def find_block(page, language, start=""):
    """Return the page's first block of that language that starts so."""
    blocks = (text for place, text in list_blocks(language).items() if place.startswith(f"{page}:"))
    return next(text for text in blocks if text.startswith(start))

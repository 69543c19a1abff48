"""The code in the README and docs/: blocks, and spans within a line."""

from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Block(NamedTuple):
    place: str
    tag: str
    text: str


def _tokens(text):
    return MarkdownIt().enable("table").parse(text)


def blocks_in(text, name=""):
    found = (token for token in _tokens(text) if token.type in ("fence", "code_block"))
    return [Block(f"{name}:{token.map[0] + 1}", token.info.strip(), token.content) for token in found]


def spans_in(text):
    return [part.content for token in _tokens(text) for part in token.children or () if part.type == "code_inline"]


BLOCKS = [block for page in PAGES for block in blocks_in(page.read_text(), page.name)]

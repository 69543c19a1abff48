"""The manual names only what exists."""

import re

import click

from overlay.cli.main import main
from tests.docs.pages import PAGES, ROOT


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings], anchor


def test_the_readme_lists_every_page_and_the_reference_every_command():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
    reference = (ROOT / "docs/commands.md").read_text()
    assert [name for name in main.list_commands(click.Context(main)) if f"`overlay {name}" not in reference] == []


def test_each_failure_has_its_test():
    tests = " ".join(re.findall(r"def test_\w+", "".join(path.read_text() for path in ROOT.glob("tests/**/*.py"))))
    cells = re.findall(r"\| (`\w+`(?:, `\w+`)*) \|$", (ROOT / "docs/failures.md").read_text(), re.MULTILINE)
    named = re.findall(r"\w+", " ".join(cells))
    assert len(named) > 25
    assert [name for name in named if name not in tests] == []


def test_each_fault_of_another_system_has_a_report_and_a_cell_that_is_checked_for_its_tests():
    section = (ROOT / "docs/failures.md").read_text().partition("## Faults that other systems have met")[2]
    rows = re.findall(r"(?m)^\|.*", section.partition("\n## ")[0])[2:]
    assert len(rows) >= 30
    assert [row for row in rows if not re.search(r"\(https://\S+\) \| `\w+`(, `\w+`)* \|$", row)] == []

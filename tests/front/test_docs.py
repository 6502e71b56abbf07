"""Holds the manual to the product."""

import ast
import re
import subprocess
import sys

import pytest

from tests.support.cli import ROOT
from tests.support.manual import blocks, follow

PAGES = sorted([*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")])


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page.read_text())], ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path):
    follow(page.read_text(), tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_is_what_the_code_says():
    # In a process of its own, where no test has registered anything.
    code = "from docs.make_reference import pages; print(ascii(pages()))"
    fresh = ast.literal_eval(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True))
    stale = [name for name, text in fresh.items() if (ROOT / "docs" / name).read_text("utf-8") != text]
    assert fresh and not stale, "run: python -m docs.make_reference"

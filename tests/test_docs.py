"""Every `console` block of the manual is run, and must print what the page says it prints."""

import re
import sys
from xml.etree import ElementTree

import pytest

from tests.support.commands import REPO, run
from tests.support.manual import PAGES, blocks, check_console, matches

README = REPO / "README.md"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.stem
)
def test_the_examples_print_what_the_page_says(page, fuse, tmp_path):
    check_console(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_to_sections_find_their_headings(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text())

    broken = [
        f"{target}#{anchor}"
        for target, anchor in links
        if anchor not in anchors(page.parent / target if target else page)
    ]

    assert broken == []


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readme_lists_every_page():
    readme = README.read_text()

    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_readme_shows_what_perf_says_with_no_pmu():
    """The host may have a PMU, so a machine without one stands in for it."""
    prompt, expected = blocks(README, "text")[0].split("\n", 1)

    done = run("perffs", "run", "-m", "vm-no-pmu", "--uid", "0", "--", *prompt.split()[1:])

    assert matches(expected + "...", done.stderr), done.stderr


def test_the_readmes_picture_is_what_top_shows(tmp_path):
    run(sys.executable, REPO / "scripts/picture.py", tmp_path / "top.svg")

    def words(svg):
        return "".join(ElementTree.parse(svg).find("{*}g[@clip-path]").itertext()).split()

    assert words(REPO / "docs/top.svg") == words(tmp_path / "top.svg"), "run scripts/picture"

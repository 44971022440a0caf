"""Every `console` block of the manual is run, and must print what the page says it prints."""

import re

import pytest

from tests.support.manual import PAGES, blocks, check_console


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "console")], ids=lambda page: page.stem
)
def test_the_examples_print_what_the_page_says(page, fuse, tmp_path):
    check_console(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []

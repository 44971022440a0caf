"""The manual's Python examples are tests. Each page's are run as a user's file of their own."""

from pathlib import Path

import pytest

from tests.support.commands import REPO
from tests.support.manual import PAGES, check_python, module_of

COUNTERS_C = Path(__file__).with_name("counters.c")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "def test_" in module_of(page)], ids=lambda page: page.stem
)
def test_the_examples_pass(page, fuse, tmp_path):
    check_python(page, COUNTERS_C, tmp_path)


def test_the_cookbook_has_ten_conditions_and_no_sleep():
    source = module_of(REPO / "docs/cookbook.md")

    assert source.count("def test_") == 10
    assert "sleep" not in source + COUNTERS_C.read_text()

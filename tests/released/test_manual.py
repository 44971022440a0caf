"""The examples of the first release's manual still work.

docs/compatibility.md says when the pages in manual/ may change. A page whose examples the
current manual has unchanged is run there, and not again here.
"""

from pathlib import Path

import pytest

from tests.support.commands import REPO
from tests.support.manual import PAGES, blocks, check_console, check_python

MANUAL = Path(__file__).with_name("manual")
COUNTERS_C = MANUAL / "counters.c"


def pages_with(language):
    return [page for page in sorted(MANUAL.glob("*.md")) if blocks(page, language)]


def not_in_the_current_manual(language):
    current = [blocks(page, language) for page in PAGES]
    return [page for page in pages_with(language) if blocks(page, language) not in current]


def python_pages():
    if COUNTERS_C.read_text() != (REPO / "tests/cookbook/counters.c").read_text():
        return pages_with("python")
    return not_in_the_current_manual("python")


RUNS = [
    *((page, "console") for page in not_in_the_current_manual("console")),
    *((page, "python") for page in python_pages()),
]


@pytest.mark.parametrize(
    ("page", "language"), RUNS, ids=[f"{page.stem}-{language}" for page, language in RUNS]
)
def test_the_released_examples_work(page, language, fuse, tmp_path):
    if language == "console":
        check_console(page, tmp_path)
    else:
        check_python(page, COUNTERS_C, tmp_path)

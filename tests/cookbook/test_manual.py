"""The manual's Python examples are tests. Each page's are run as a user's file of their own."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import REPO, require, run

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]


def module_of(page):
    """The page's python blocks, on the lines where the page has them."""
    pieces = re.split(r"^```python\n(.*?)^```", page.read_text(), flags=re.S | re.M)
    prose, code = pieces[::2], pieces[1::2]
    return "".join("\n" * (p.count("\n") + 1) + c for p, c in zip(prose, code, strict=False))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "def test_" in module_of(page)], ids=lambda page: page.stem
)
def test_the_examples_pass(page, fuse, tmp_path):
    require("cc", "perf")
    source = module_of(page)
    (tmp_path / f"test_{page.stem}.py").write_text(source)
    shutil.copy(Path(__file__).with_name("counters.c"), tmp_path)

    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "base"]
    done = run(*command, cwd=tmp_path, env={"TMPDIR": tmp_path}, check=False, timeout=110)

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{source.count('def test_')} passed" in done.stdout


def test_the_cookbook_has_ten_conditions_and_no_sleep():
    source = module_of(REPO / "docs/cookbook.md")

    assert source.count("def test_") == 10
    assert "sleep" not in source + Path(__file__).with_name("counters.c").read_text()

"""@pytest.mark.perffs, as another project's suite meets it. Those suites are in theirs/."""

import os
import re
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.commands import require, run


@pytest.fixture
def suite(tmp_path, monkeypatch):
    """Runs pytest in a copy of theirs/, and gives what it printed."""
    shutil.copytree(Path(__file__).with_name("theirs"), tmp_path, dirs_exist_ok=True)
    (tmp_path / "tmp").mkdir()
    for name in [name for name in os.environ if name.startswith("PYTEST")]:
        monkeypatch.delenv(name)

    def run_suite(*arguments):
        command = [sys.executable, "-m", "pytest", "-q", "--basetemp=base", *arguments]
        env = {"TMPDIR": tmp_path / "tmp"}
        return run(*command, cwd=tmp_path, env=env, check=False, timeout=280).stdout

    return run_suite


def test_a_counter_librarys_suite_passes_on_two_workers_with_coverage(suite, tmp_path):
    printed = suite("library.py", "-n", "2", "--cov=counterlib", "--cov-report=term-missing")

    assert "9 passed" in printed, printed
    last_line = len((tmp_path / "counterlib.py").read_text().splitlines())
    assert re.search(rf"counterlib.py +\d+ +1 +\d+% +{last_line}\n", printed), "only that is missed"
    assert list((tmp_path / "tmp").iterdir()) == []


def test_pytest_behaves_as_usual(suite, tmp_path):
    printed = suite("manners.py", "--junitxml=junit.xml", "-o", "junit_family=legacy")

    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert {case.get("name"): [child.tag for child in case] for case in cases} == {
        "test_fixtures": ["properties"],
        "test_fails": ["failure"],
        "test_skips": ["skipped"],
        "test_expected_to_fail": ["skipped"],
        "test_crashes": ["failure"],
        "test_cannot_boot": ["error"],
        "test_hangs": ["failure"],
        "test_method": [],
    }, printed
    assert (tmp_path / "notes").read_text() == "wide up\ncounted 2000000000\nwide down\n"
    for expected in (
        r"E +assert 3000000000 == 7",
        r"Captured stdout call -+\nsaid before failing",
        r"instructions:u +\d+ +- +3,000,000,000 +3,000,000,000 +100%",
        r"the test's process died of SIGKILL(?s:.*)\nlast words",
        r"did you mean 'generic'",
        r"> +time.sleep\(1000\)\nE +Failed: Timeout",
        r"UserWarning: a user's warning",
    ):
        assert re.search(expected, printed), printed


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_a_failed_subtest_fails_its_test(suite, tmp_path):
    (tmp_path / "sub.py").write_text(
        "def test_it(perffs_box, subtests):\n    with subtests.test():\n        assert False\n"
    )

    assert "FAILED sub.py::test_it - contains 1 failed subtest" in suite("sub.py")


@pytest.mark.timeout(300)
def test_executed_counts_come_from_a_fresh_interpreter(suite):
    require("valgrind")

    printed = suite("executed.py", "-p", "no:hypothesispytest")

    assert "1 passed" in printed, printed

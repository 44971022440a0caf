"""Tests that use pytest's features, and end in every way that a test can."""

import logging
import os
import signal
import time
import unittest
import warnings

import pytest
from counterlib import Counter

pytestmark = pytest.mark.perffs(step="1s", mount=False)


def note(line):
    with open("notes", "a") as file:
        print(line, file=file)


@pytest.fixture(scope="module")
def wide():
    note("wide up")
    yield "shared"
    note("wide down")


@pytest.fixture
def counter():
    with Counter("cycles") as counter:
        yield counter
    note(f"counted {counter.value}")


def test_fixtures(wide, counter, tmp_path, capsys, caplog, record_property):
    (tmp_path / "file").write_text(wide)
    print("heard")
    logging.warning("logged")
    record_property("fd", "open")
    warnings.warn("a user's warning", stacklevel=1)
    assert (capsys.readouterr().out, caplog.messages) == ("heard\n", ["logged"])


def test_fails(wide):
    print("said before failing")
    with Counter("instructions") as counter:
        pass
    assert counter.value == 7


def test_skips():
    pytest.skip("not today")


@pytest.mark.xfail(strict=True)
def test_expected_to_fail():
    raise ValueError


def test_crashes():
    print("last words", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.perffs(machine="generc")
def test_cannot_boot():
    pass


@pytest.mark.timeout(2)
def test_hangs():
    time.sleep(1000)


class TestInAClass(unittest.TestCase):
    def setUp(self):
        self.counter = Counter("cycles")

    def test_method(self):
        with self.counter:
            pass
        self.assertEqual(self.counter.value, 2_000_000_000)

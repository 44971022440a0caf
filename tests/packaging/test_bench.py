"""scripts/bench, in a small repository whose perffs only states what it costs."""

import shutil
import sys

import pytest

from tests.support.commands import REPO, require, run

PROJECT = """
[project]
name = "perffs"
version = "0"

[tool.setuptools]
packages = ["perffs"]
"""
PART = """
import subprocess, sys
from pathlib import Path
import perffs
from ..figures import Figure

def slower():
    # Asked of a child, as a daemon is.
    value = subprocess.check_output([sys.executable, "-c", "import perffs; print(perffs.slower)"])
    yield Figure("slower", float(value), "the target", 100, "s", at_most=2)

def noisy():
    # The checkout's turns give each of its values in order. The commit's always give 100.
    count = Path(perffs.__file__).with_name("turns")
    done = len(count.read_text()) if count.exists() else 0
    count.write_text("x" * (done + 1))
    yield Figure("noisy", getattr(perffs, "noisy", [100] * 99)[done], "the target", 100, "s")

ROWS = {
    "noisy": noisy,
    "slower": slower,
    "close": lambda: [Figure("close", perffs.close, "the target", 100, "s", at_most=1)],
    "rate": lambda: [Figure("rate", perffs.rate, "the target", 100, "/s", at_least=0.5)],
    "new": lambda: [Figure("new", perffs.new, "the target", 100, "s")],
}
"""


@pytest.fixture
def bench(tmp_path):
    require("git")
    benchmarks = shutil.copytree(REPO / "scripts/benchmarks", tmp_path / "scripts/benchmarks")
    (benchmarks / "parts/toy.py").write_text(PART)
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    (tmp_path / "perffs").mkdir()
    (tmp_path / "perffs/__init__.py").write_text("slower = close = rate = 100")
    git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ("init", "add .", "commit --no-gpg-sign --no-verify -m test"):
        run(*git, *words.split())
    (tmp_path / "perffs/__init__.py").write_text("slower, close, rate, new = 111, 109, 89, 1")

    options = {"cwd": benchmarks.parent, "env": {"PYTHONPATH": tmp_path}, "check": False}
    return lambda *words: run(sys.executable, "-m", "benchmarks", *words, timeout=110, **options)


def test_rows_more_than_a_tenth_worse_than_the_commit_fail(bench):
    done = bench("--against", "HEAD", "--rounds", 1, "toy")

    assert done.returncode == 1
    assert done.stdout.splitlines()[-3:] == [
        "Figures compared: 4",
        "Not compared: toy.new",
        "Failed: toy.slower toy.rate",
    ]


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([150, 100, 100, 100, 150], "1.00x, ok (3 of 4 turns pass)"),
        ([100, 150, 150, 150, 100], "1.50x, WORSE by more than 10% (1 of 4 turns pass)"),
    ],
)
def test_turns_go_on_until_one_verdict_leads(bench, tmp_path, values, verdict):
    (tmp_path / "perffs/__init__.py").write_text(f"noisy = {values}")

    assert verdict in bench("--against", "HEAD", "--rounds", 2, "toy.noisy").stdout


def test_single_rows_are_held_to_their_targets(bench):
    assert bench("--list", "toy").stdout.split() == [
        "toy.noisy",
        "toy.slower",
        "toy.close",
        "toy.rate",
        "toy.new",
    ]
    assert bench("toy.slower", "toy.rate").returncode == 0
    assert bench("toy.close").returncode == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [("tyo", "no part 'tyo'"), ("toy.old", "no row 'toy.old'"), ("--against v9 toy", "'v9'")],
)
def test_a_mistake_is_named(bench, words, cause):
    done = bench(*words.split())

    assert (done.returncode > 0, done.stdout) == (True, "")
    assert cause in done.stderr

"""This checkout against an earlier commit.

Both are measured by this checkout's benchmarks, with the same Python and dependencies. Each turn
runs one row in a new process, and `PYTHONPATH` decides which perffs it and its children import.
"""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import click

from .figures import Figure

CHECKOUT = Path(__file__).resolve().parents[2]
TURNS = 5
TOLERANCE = 0.10

# What each turn gave for a figure, by its work and the name of its baseline.
Turns = dict[tuple[str, str], list[Figure]]


class TurnFailed(Exception):
    def __init__(self, tree: Path, stderr: str) -> None:
        super().__init__(stderr.strip() or "it ended without a message")
        self.tree = tree


def environment_for(tree: Path) -> dict[str, str]:
    """For a process that is to import the perffs in that directory."""
    return {**os.environ, "PYTHONPATH": str(tree)}


def _install(commit: str, work: Path) -> Path:
    """As a user would, so that whatever the commit compiles is compiled."""
    archive, tree = work / "source.tar", work / "installed"
    export = ["git", "-C", CHECKOUT, "archive", "--prefix=source/", "-o", archive, commit]
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tree, archive]
    for command in (export, install):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise click.ClickException(f"cannot install '{commit}': {done.stderr.strip()}")
    return tree


def _take_turn(row: str, tree: Path) -> list[Figure]:
    with tempfile.NamedTemporaryFile() as output:
        done = subprocess.run(
            [sys.executable, "-m", f"{__package__}.turn", row, output.name],
            cwd=CHECKOUT / "scripts",
            env=environment_for(tree),
            stderr=subprocess.PIPE,
            text=True,
        )
        if done.returncode:
            raise TurnFailed(tree, done.stderr)
        return [Figure(*fields) for fields in json.load(output)]


def _take_turns(row: str, earlier: Path, turns: int) -> tuple[Turns, Turns]:
    """Ours and theirs. Who goes first alternates, so that a host that drifts favours neither."""
    results: dict[Path, Turns] = {CHECKOUT: defaultdict(list), earlier: defaultdict(list)}
    for turn in range(turns):
        order = (earlier, CHECKOUT) if turn % 2 else (CHECKOUT, earlier)
        for tree in order:
            for figure in _take_turn(row, tree):
                results[tree][figure.work, figure.baseline_name].append(figure)
    return results[CHECKOUT], results[earlier]


def _median(turns: list[Figure]) -> float:
    return statistics.median(figure.compared for figure in turns)


def _with_range(turns: list[Figure]) -> str:
    values = [figure.compared for figure in turns]
    unit = f"x {turns[0].baseline_name}" if turns[0].calibrated else turns[0].unit
    return f"{_median(turns):,.4g} {unit} ({min(values):,.4g} to {max(values):,.4g})"


def _is_no_worse(ours: list[Figure], theirs: list[Figure], commit: str) -> bool:
    """Prints the verdict too."""
    now, before = _median(ours), _median(theirs)
    loss = before - now if ours[0].more_is_better else now - before
    passed = loss <= TOLERANCE * abs(before)
    ratio = f"{now / before:.2f}x, " if before else ""
    verdict = "ok" if passed else f"WORSE by more than {TOLERANCE:.0%}"
    click.echo(
        f"    {_with_range(ours)} against {_with_range(theirs)} at {commit}: {ratio}{verdict}"
    )
    return passed


def against(commit: str, rows: list[str], turns: int) -> bool:
    """Whether something was compared, nothing is worse, and every row runs on this checkout."""
    compileall.compile_dir(CHECKOUT / "perffs", quiet=1)  # pip does so for the other side
    compared = 0
    failed, left_out = [], []
    with tempfile.TemporaryDirectory() as work:
        earlier = _install(commit, Path(work))
        for row in rows:
            try:
                ours, theirs = _take_turns(row, earlier, turns)
            except TurnFailed as failure:
                if failure.tree == CHECKOUT:
                    click.echo(f"{row}: FAILED on this checkout:\n{failure}")
                    failed.append(row)
                else:  # as does a row for a feature that the commit lacks
                    click.echo(f"{row}: fails at {commit}: {str(failure).splitlines()[-1]}")
                    left_out.append(row)
                continue
            for key, figures in ours.items():
                click.echo(f"{row}: {figures[0].work}")
                if key not in theirs:
                    click.echo(f"    {_with_range(figures)}, with no such figure at {commit}")
                    left_out.append(row)
                    continue
                compared += 1
                if not _is_no_worse(figures, theirs[key], commit):
                    failed.append(row)
    click.echo(f"Figures compared: {compared}")
    for title, names in (("Not compared", left_out), ("Failed", failed)):
        if names:
            click.echo(f"{title}: {' '.join(dict.fromkeys(names))}")
    return compared > 0 and not failed

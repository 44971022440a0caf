"""This checkout against an earlier commit.

Both are measured by this checkout's benchmarks, with the same Python and dependencies. Each turn
runs one row in a new process, and `PYTHONPATH` decides which perffs it and its children import.
"""

import compileall
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import click

from .figures import Figure

CHECKOUT = Path(__file__).resolve().parents[2]
LEAD = 5  # turns, by which one verdict must be ahead
TOLERANCE = 0.10
_MOST_TURNS_PER_LEAD = 7


@dataclass
class Comparison:
    """One figure, as each turn gave it on both sides.

    Ratios are taken within a turn, whose two halves seldom find the host at different speeds.
    """

    ours: list[Figure] = field(default_factory=list)
    theirs: list[Figure] = field(default_factory=list)

    def _ratios(self) -> list[float]:
        pairs = zip(self.ours, self.theirs, strict=False)
        return [_ratio(now.compared, before.compared) for now, before in pairs]

    def _is_tolerable(self, ratio: float) -> bool:
        return ratio >= 1 - TOLERANCE if self.ours[0].more_is_better else ratio <= 1 + TOLERANCE

    @property
    def ratio(self) -> float:
        return statistics.median(self._ratios())

    @property
    def passes(self) -> bool:
        return self._is_tolerable(self.ratio)

    @property
    def passed(self) -> int:
        """How many of the turns."""
        return sum(map(self._is_tolerable, self._ratios()))

    def is_settled(self, lead: int) -> bool:
        """Whether the turns that pass outnumber those that fail by `lead`, or the reverse."""
        if not self.ours or not self.theirs or self.ours[0].is_steady:
            return True
        failed = len(self.ours) - self.passed
        return abs(self.passed - failed) >= lead


def _ratio(now: float, before: float) -> float:
    if now == before:
        return 1
    return 1 + (now - before) / abs(before) if before else math.inf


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


def _take_turns(row: str, earlier: Path, lead: int) -> list[Comparison]:
    """Who goes first alternates, so that a host that drifts favours neither."""
    comparisons: dict[tuple[str, str], Comparison] = defaultdict(Comparison)
    for turn in range(_MOST_TURNS_PER_LEAD * lead):
        for tree in (earlier, CHECKOUT) if turn % 2 else (CHECKOUT, earlier):
            for figure in _take_turn(row, tree):
                comparison = comparisons[figure.work, figure.baseline_name]
                (comparison.ours if tree == CHECKOUT else comparison.theirs).append(figure)
        if all(comparison.is_settled(lead) for comparison in comparisons.values()):
            break
    return [comparison for comparison in comparisons.values() if comparison.ours]


def _with_range(turns: list[Figure]) -> str:
    values = [figure.compared for figure in turns]
    unit = f"x {turns[0].baseline_name}" if turns[0].calibrated else turns[0].unit
    return f"{statistics.median(values):,.4g} {unit} ({min(values):,.4g} to {max(values):,.4g})"


def _show(comparison: Comparison, commit: str) -> None:
    ours, theirs = _with_range(comparison.ours), _with_range(comparison.theirs)
    verdict = "ok" if comparison.passes else f"WORSE by more than {TOLERANCE:.0%}"
    votes = f"{comparison.passed} of {len(comparison.ours)} turns pass"
    summary = f"{comparison.ratio:.2f}x, {verdict} ({votes})"
    click.echo(f"    {ours} against {theirs} at {commit}: {summary}")


def against(commit: str, rows: list[str], lead: int) -> bool:
    """Whether something was compared, nothing is worse, and every row runs on this checkout."""
    compileall.compile_dir(CHECKOUT / "perffs", quiet=1)  # pip does so for the other side
    compared = 0
    failed, left_out = [], []
    with tempfile.TemporaryDirectory() as work:
        earlier = _install(commit, Path(work))
        for row in rows:
            try:
                comparisons = _take_turns(row, earlier, lead)
            except TurnFailed as failure:
                if failure.tree == CHECKOUT:
                    click.echo(f"{row}: FAILED on this checkout:\n{failure}")
                    failed.append(row)
                else:  # as does a row for a feature that the commit lacks
                    click.echo(f"{row}: fails at {commit}: {str(failure).splitlines()[-1]}")
                    left_out.append(row)
                continue
            for comparison in comparisons:
                click.echo(f"{row}: {comparison.ours[0].work}")
                if not comparison.theirs:
                    click.echo(f"    {_with_range(comparison.ours)}, which {commit} lacks")
                    left_out.append(row)
                    continue
                compared += 1
                _show(comparison, commit)
                if not comparison.passes:
                    failed.append(row)
    click.echo(f"Figures compared: {compared}")
    for title, names in (("Not compared", left_out), ("Failed", failed)):
        if names:
            click.echo(f"{title}: {' '.join(dict.fromkeys(names))}")
    return compared > 0 and not failed

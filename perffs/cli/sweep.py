"""perffs sweep"""

import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

import click

from perffs.cli.output import (
    json_option,
    print_json,
    print_listing,
    print_table,
    styled,
    table_width,
)
from perffs.errors import PerfError, did_you_mean, quoted
from perffs.report.model import CRASHED, Finding
from perffs.sweep.conditions import BASELINE, CONDITIONS, Condition
from perffs.sweep.trial import Row, Sweep
from perffs.text import NS_PER_S, parse_duration, printable

_MOST_NAMES = 5  # of the events that share a finding


def _chosen(_context: object, _parameter: object, given: Sequence[str]) -> list[Condition]:
    names = [name.strip() for word in given for name in word.split(",")]
    for name in names:
        if name not in CONDITIONS:
            raise click.BadParameter(f"no condition {quoted(name)}{did_you_mean(name, CONDITIONS)}")
    return [one for name, one in CONDITIONS.items() if name in names or not names]


def _seconds(_context: object, _parameter: object, text: str) -> float:
    """A bare number is seconds here: nobody waits for nanoseconds."""
    try:
        ns = parse_duration(text if text[-1:].isalpha() else f"{text}s", "a timeout")
    except PerfError:
        ns = 0
    if not ns:
        raise click.BadParameter(f"must be a time such as 30s or 5m, not {quoted(text)}")
    return ns / NS_PER_S


def _run_with_progress(sweep: Sweep, conditions: Sequence[Condition]) -> list[Row]:
    if not sys.stderr.isatty():
        return sweep.run(conditions)
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Sweeping", total=len(conditions))
        return sweep.run(conditions, lambda: progress.advance(bar))


def _kinds(row: Row) -> str:
    kinds = (f"{one.kind} ({one.level})" for one in row.findings)
    return ", ".join(dict.fromkeys(kinds)) or "-"


def _terminal_width() -> int:
    return shutil.get_terminal_size().columns


def _print_wrapped(text: str) -> None:
    width = _terminal_width() if sys.stdout.isatty() else sys.maxsize
    indents: dict[str, Any] = {"initial_indent": "  ", "subsequent_indent": "    "}
    click.echo(textwrap.fill(printable(text), width, break_on_hyphens=False, **indents))


def _print_rows(rows: Sequence[Row]) -> None:
    table = [
        {
            "condition": row.condition,
            "status": row.status_text,
            "findings": _kinds(row),
            "command": row.command,
        }
        for row in rows
    ]
    # Wrapped rows cannot be read, so a narrow terminal gets the commands with the details.
    commands_fit = not sys.stdout.isatty() or table_width(table) <= _terminal_width()
    if not commands_fit:
        for cells in table:
            del cells["command"]
    print_table(table)
    for row in rows:
        news = _news(row, rows)
        if news or row.status:
            click.echo()
            _print_details(row, news)
            if not commands_fit:
                click.echo(f"  $ {row.command}")
    click.echo(f"\n{_verdict(rows)}")


def _news(row: Row, rows: Sequence[Row]) -> list[Finding]:
    """A note that the baseline has too says nothing about another condition."""
    if row.condition == BASELINE:
        return list(row.findings)
    usual = {one.kind for other in rows if other.condition == BASELINE for one in other.findings}
    if row.status:
        usual.discard(CRASHED)  # it may be why the row failed
    return [one for one in row.findings if one.level == "error" or one.kind not in usual]


def _verdict(rows: Sequence[Row]) -> str:
    if failed := [row.condition for row in rows if row.failed]:
        return f"Faults under: {', '.join(failed)}."
    if not any(row.events for row in rows):
        return "No faults found, but the command opened no event in any run."
    if noted := [row.condition for row in rows if _news(row, rows)]:
        return f"No faults found, but check what the command printed under: {', '.join(noted)}."
    return "No faults found."


def _print_details(row: Row, findings: Sequence[Finding]) -> None:
    """The first finding of each kind stands for the others."""
    title = styled(row.condition, bold=True, fg="red" if row.failed else None)
    click.echo(f"{title} ({CONDITIONS[row.condition].meaning}): {row.status_text}")
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        alike.setdefault((finding.level, finding.kind), []).append(finding)
    for first, *others in alike.values():
        _print_wrapped(str(first))
        if others:
            names = ", ".join(one.event for one in others[:_MOST_NAMES])
            more = f" and {len(others) - _MOST_NAMES} more" if len(others) > _MOST_NAMES else ""
            _print_wrapped(f"  likewise {names}{more}")
    if row.status:
        for line in row.last_words():
            click.echo(f"  | {line}")


@click.command("sweep", context_settings={"allow_interspersed_args": False})
@click.option(
    "--only",
    "conditions",
    multiple=True,
    metavar="NAME",
    callback=_chosen,
    shell_complete=lambda _c, _p, typed: [name for name in CONDITIONS if name.startswith(typed)],
    help="Just this condition. Repeatable.",
)
@click.option("--list", "only_list", is_flag=True, help="List the conditions, and run nothing.")
@click.option(
    "--timeout",
    default="60s",
    metavar="DURATION",
    callback=_seconds,
    help="End a run that takes longer, and call it hung. Default: 60s.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Runs at a time. Give 1 if they would share a file or a port. Default: one for each CPU.",
)
@click.option("--step", metavar="DURATION", help="Give every run this --step.")
@json_option
@click.argument("argv", metavar="-- COMMAND [ARGUMENT]...", nargs=-1)
def command(
    conditions: list[Condition],
    only_list: bool,
    timeout: float,
    jobs: int | None,
    step: str | None,
    as_json: bool,
    argv: tuple[str, ...],
) -> None:
    """Run a command on each hostile machine, and say where it goes wrong.

    Exits with 1 if a run crashed, hung, or has a finding that is an error.

    \b
    Examples:
      perffs sweep -- ./mytool
      perffs sweep --only multiplexed --only hybrid -- perf stat true
    """
    if only_list:
        listed = [
            {"condition": one.name, "meaning": one.meaning, "command": one.command_line(["..."])}
            for one in conditions
        ]
        return print_listing(listed, as_json)
    if not argv:
        raise click.UsageError("give a command to run, as in: perffs sweep -- ./mytool")
    if not shutil.which(argv[0]):
        exists = "/" in argv[0] and os.path.exists(argv[0])
        why = "it is not an executable file" if exists else "command not found"
        click.echo(f"perffs: cannot run {quoted(argv[0])}: {why}", err=True)
        sys.exit(126 if exists else 127)
    shared = [] if step is None else ["--step", step]
    sweep = Sweep(argv, shared, timeout, jobs or len(os.sched_getaffinity(0)))
    rows = _run_with_progress(sweep, conditions)
    if as_json:
        print_json([row.as_json() for row in rows])
    else:
        _print_rows(rows)
    sys.exit(int(any(row.failed for row in rows)))

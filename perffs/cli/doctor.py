"""perffs doctor"""

import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import click

from perffs.cli.output import json_option, print_json, print_table, styled
from perffs.errors import StartError
from perffs.host import fuse_needs

_COLOURS = {"limited": "yellow", "missing": "red"}
_TRIAL_SECONDS = 60


class _Finding(NamedTuple):
    command: str
    need: str
    result: Literal["ok", "limited", "missing"]
    found: str = ""
    remedy: str = ""


def _trial_mount() -> fuse_needs.Need:
    from perffs.client.booting import boot

    name = "a trial mount"
    try:
        with boot() as box:
            (box.path / "clock/now").read_text()
    except (StartError, OSError) as error:
        complaint = str(error).partition("\n")[0]
        return fuse_needs.Need(name, complaint, fuse_needs.remedy_for(complaint))
    return fuse_needs.Need(name, "answers")


def _for_mount() -> Iterator[_Finding]:
    needs = fuse_needs.needs()
    if not any(need.remedy for need in needs):
        needs.append(_trial_mount())
    for name, found, remedy in needs:
        yield _Finding("mount", name, "missing" if remedy else "ok", found, remedy)


def _trial_event() -> _Finding:
    import subprocess

    from perffs.client.booting import boot
    from perffs.host.channel import python_calling
    from perffs.run import trial

    name, command = "a trial event", python_calling(trial.__name__)
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # they would repeat the other findings
            boot(step=trial.STEP, rates=trial.RATES, mount=False) as box,
        ):
            done = box.run(command, capture_output=True, text=True, timeout=_TRIAL_SECONDS)
        if not done.returncode:
            return _Finding("run", name, "ok", "opens, maps and counts")
        complaint = done.stderr.strip().rpartition("\n")[2] or f"its status was {done.returncode}"
    except (StartError, OSError, subprocess.TimeoutExpired) as error:
        complaint = str(error)
    remedy = "mend what is limited above; perffs run --trace - gives the reason for each refusal"
    return _Finding("run", name, "missing", complaint, remedy)


def _for_run() -> Iterator[_Finding]:
    from perffs.run import abilities

    tried = abilities.probe()
    for one in tried:
        if one.ok:
            yield _Finding("run", one.name, "ok")
            continue
        found = f"{one.error}, so {one.lost}" if one.error else one.lost
        yield _Finding(
            "run", one.name, "missing" if one.essential else "limited", found, one.remedy
        )
    if all(one.ok for one in tried if one.essential):
        yield _trial_event()


def _trial_count(directory: Path) -> int:
    from perffs.client.booting import boot
    from perffs.run.engine import selftest

    with (
        tempfile.TemporaryDirectory(dir=directory) as scratch,
        warnings.catch_warnings(action="ignore"),
        boot(counts="executed", mount=False) as box,
    ):
        event = box.open("instructions", cpu=0)
        box.run([selftest.write_loop(Path(scratch))], timeout=_TRIAL_SECONDS)
        return event.read().value


def _for_executed() -> Iterator[_Finding]:
    import subprocess

    from perffs.run.engine import build, selftest

    name = "the engine"
    try:
        engine = build.ensure_built()
    except build.Missing as error:
        yield _Finding("executed", name, "missing", error.problem, build.INSTALL)
        return
    except (StartError, OSError) as error:
        yield _Finding("executed", name, "missing", str(error), "use rates, the default")
        return
    yield _Finding("executed", name, "ok", str(engine))

    name, expected = "a trial count", selftest.LOOP_INSTRUCTIONS
    try:
        counted = _trial_count(engine.parent)
        complaint = "" if counted == expected else f"it gave {counted}, not {expected}"
    except (StartError, OSError, subprocess.TimeoutExpired) as error:
        complaint = str(error)
    if complaint:
        yield _Finding("executed", name, "missing", complaint, "mend what perffs doctor run says")
    else:
        yield _Finding("executed", name, "ok", "is exact")


def _for_all() -> Iterator[_Finding]:
    yield from _for_mount()
    yield from _for_run()
    for one in _for_executed():  # nothing else needs the engine
        yield one._replace(result="limited") if one.result == "missing" else one


def _print_leaks() -> None:
    from perffs.run.identity.leaks import SHOWS_THROUGH

    click.echo("\nUnder perffs run, this much of any host shows through:")
    for what, how in SHOWS_THROUGH.items():
        click.echo(f"  {styled(what, bold=True)}: {how}")


_CHECKS = {"mount": _for_mount, "run": _for_run, "executed": _for_executed}


@click.command("doctor")
@click.argument(
    "only", metavar="[mount|run|executed]", required=False, type=click.Choice(list(_CHECKS))
)
@json_option
def command(only: str | None, as_json: bool) -> None:
    """Try what mount and run need of this host, and give the remedies.

    Each ends with a real trial: a mount, a program that opens, maps and reads an event, and
    one whose instructions are counted. Exits with 1 if something is missing. Where a result is
    "limited", run works but loses something.

    \b
    Examples:
      perffs doctor
      perffs doctor run --json
    """
    findings = list(_CHECKS[only]() if only else _for_all())
    if as_json:
        print_json([one._asdict() for one in findings])
    else:
        print_table([{"for": f.command, "need": f.need, "result": f.result} for f in findings])
        if only in (None, "run"):
            _print_leaks()
        for one in findings:
            if one.remedy:
                click.echo(f"\n{styled(one.need, fg=_COLOURS[one.result])}: {one.found}")
                click.echo(f"  Remedy: {one.remedy}")
    sys.exit(int(any(one.result == "missing" for one in findings)))

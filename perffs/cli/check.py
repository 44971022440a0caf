"""perffs check"""

import time
from pathlib import Path
from typing import Any

import click

from perffs.cli.options import boot
from perffs.cli.output import json_option, print_json, print_table
from perffs.config import schema
from perffs.config.machine import Machine
from perffs.config.options import Options
from perffs.config.scenario import ScenarioFile
from perffs.errors import StartError
from perffs.machine.system import System
from perffs.text import format_duration, format_fixed, printable

_TRIAL_SECONDS = 2
_MACHINE_KEYS = {*Machine.__struct_fields__, "extends"} - set(ScenarioFile.__struct_fields__)
_SCENARIO_KEYS = set(ScenarioFile.__struct_fields__) - set(Machine.__struct_fields__)


def _machine(system: System) -> dict[str, Any]:
    pmus = [
        {
            "pmu": name,
            "driver": pmu.spec.__struct_config__.tag,
            "type": pmu.type,
            "formats": len(pmu.spec.format),
            "events": len(pmu.strings().aliases()),
        }
        for name, pmu in system.drivers.items()
    ]
    world = system.world
    facts = {"name": world.machine.name, "arch": world.machine.arch, "cpus": len(world.cpus)}
    return {"kind": "machine", **facts, "pmus": pmus}


def _scenario(system: System) -> dict[str, Any]:
    scenario = system.setup.scenario
    tasks = [
        {
            "tid": task.tid,
            "pid": task.pid,
            "comm": task.comm,
            "cpu": task.cpu.index,
            "mappings": len(task.mappings),
            "stacks": len(task.model.stacks),
            "rates": " ".join(f"{k}={format_fixed(v)}" for k, v in task.model.rates.items()) or "-",
        }
        for task in system.world.tasks.values()
    ]
    rates = [{"event": key, "rate": format_fixed(rate)} for key, rate in scenario.rates.items()]
    steps = [
        {
            "time": format_duration(step.time),
            "action": step.action,
            "path": step.path,
            "value": "-" if step.value is None else "; ".join(step.value.splitlines()),
        }
        for step in scenario.steps
    ]
    machine = system.world.machine.name
    return {"kind": "scenario", "machine": machine, "tasks": tasks, "rates": rates, "steps": steps}


def _warn_of_refused_steps(system: System, file: Path) -> None:
    """Only a run can tell whether a step's path exists at its time."""
    end = max((step.time for step in system.setup.scenario.steps), default=0)
    deadline = time.monotonic() + _TRIAL_SECONDS
    for _ in system.time.advance_to(end):
        if time.monotonic() > deadline:
            reached = format_duration(system.world.now)
            click.echo(f"perffs: {file}: steps after {reached} were not tried", err=True)
            break
    for refused in system.refused_steps:
        click.echo(f"perffs: {file}: warning: {refused}", err=True)


def _print_summary(kind: str, **held: object) -> None:
    """The plain facts make one sentence, and each list a table."""
    facts = [f"{key} {value}" for key, value in held.items() if not isinstance(value, list)]
    click.echo(printable(f"A valid {kind} file: {', '.join(facts)}."))
    for table in held.values():
        if isinstance(table, list) and table:
            click.echo()
            print_table(table)


@click.command("check")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("-m", "--machine", metavar="NAME|FILE", help="Check a scenario against this machine.")
@click.option("--cpus", type=int, metavar="N", help="Resize the machine.")
@json_option
def command(file: Path, machine: str | None, cpus: int | None, as_json: bool) -> None:
    """Validate a machine or scenario file, and print what it holds.

    \b
    Examples:
      perffs check mine.toml
      perffs check --machine intel-hybrid scenario.toml
    """
    keys = schema.parse_toml(schema.read_text(file), str(file)).keys()
    if not keys:
        raise StartError(f"{file}: the file holds no key; a scenario with no tasks is: format = 1")
    is_machine = len(keys & _MACHINE_KEYS) > len(keys & _SCENARIO_KEYS)
    path = str(file) if len(file.parts) > 1 or file.suffix else f"./{file}"
    if is_machine and machine:
        unused = "--machine is for checking a scenario, and this is a machine file"
        click.echo(f"perffs: {file}: warning: {unused}", err=True)
    machine, scenario = (path, "idle") if is_machine else (machine, path)
    options = Options(machine=machine, scenario=scenario, cpus=cpus, clock="manual")
    system = boot(options)
    held = _machine(system) if is_machine else _scenario(system)
    _warn_of_refused_steps(system, file)
    if as_json:
        print_json(held)
    else:
        _print_summary(**held)

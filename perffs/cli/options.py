"""The options that describe a machine to boot, which `mount` and `run` share."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from perffs.abi.releases import DEFAULT_RELEASE, RELEASES
from perffs.config import machine, scenario
from perffs.config.options import Options, load

if TYPE_CHECKING:
    from perffs.machine.system import System


def complete_from(names: Callable[[], list[str]]) -> Callable[..., list[Any]]:
    """Shell completion with these names, or else with files."""

    def complete(_context: object, _parameter: object, typed: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        found = [name for name in names() if name.startswith(typed)]
        return found or [CompletionItem(typed, type="file")]

    return complete


def _complete_rate(_context: object, _parameter: object, typed: str) -> list[str]:
    return [f"{name}=" for name in machine.default_rates() if name.startswith(typed)]


_OPTIONS = (
    click.option(
        "-m",
        "--machine",
        metavar="NAME|FILE",
        shell_complete=complete_from(machine.builtin_names),
        help="A built-in machine or a machine file. Default: the scenario's, else generic.",
    ),
    click.option("--cpus", type=int, metavar="N", help="Resize the machine."),
    click.option(
        "-s",
        "--scenario",
        metavar="demo|idle|FILE",
        shell_complete=complete_from(lambda: list(scenario.BUILTIN_NAMES)),
        help="What the machine is doing. Default: demo, three busy programs.",
    ),
    click.option(
        "--clock",
        type=click.Choice(["realtime", "manual"]),
        help="A manual clock starts at 0 and moves only when told. Default: realtime.",
    ),
    click.option(
        "--step",
        metavar="DURATION",
        help="A manual clock on which each measurement lasts this long.",
    ),
    click.option(
        "--rate",
        multiple=True,
        metavar="EVENT=N",
        shell_complete=_complete_rate,
        help="An event's default rate per second. Repeatable.",
    ),
    click.option(
        "--set",
        multiple=True,
        metavar="PATH=VALUE",
        help="A write to the tree before start. Repeatable.",
    ),
    click.option(
        "--kernel",
        type=click.Choice(list(RELEASES)),
        help=f"Follow this release's rules. Default: {DEFAULT_RELEASE}.",
    ),
    click.option("--counters", type=int, metavar="N", help="General counters of each core PMU."),
    click.option("--paranoid", type=int, metavar="N", help="perf_event_paranoid. Default: 2."),
    click.option("--offline", metavar="LIST", help="CPUs that start offline, such as 1,4-7."),
    click.option(
        "--watchdog/--no-watchdog",
        default=None,
        help="Whether the NMI watchdog holds a counter. Default: as the machine has it.",
    ),
    click.option(
        "--tracepoints", is_flag=True, help="Simulated tasks fire the scheduler's tracepoints."
    ),
    click.option("--seed", type=int, metavar="N", help="Of every random choice. Default: 0."),
)


def boot(options: Options) -> "System":
    """Boot from the files that the options name, and show what is doubtful in them."""
    from perffs.machine.system import System

    system = System(load(options))
    for warning in system.warnings:
        click.echo(f"perffs: warning: {warning}", err=True)
    return system


def boot_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the shared options to a command, which gets them as one `options` argument."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        values = {name: given.pop(name) for name in Options.__struct_fields__ if name in given}
        if values["step"] is not None and values["clock"] == "realtime":
            raise click.UsageError(
                "--step is a manual clock, so it cannot go with --clock realtime"
            )
        command(options=Options(**{k: v for k, v in values.items() if v is not None}), **given)

    for option in reversed(_OPTIONS):
        option(with_options)
    return with_options

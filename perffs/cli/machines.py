"""perffs machines"""

import click
import tomli

from perffs.cli.options import complete_from
from perffs.cli.output import json_option, print_json, print_listing
from perffs.config import machine, schema


def _summary(name: str) -> dict[str, object]:
    loaded = machine.load(machine.find(name))
    return {
        "name": name,
        "arch": loaded.arch,
        "cpus": loaded.topology.cpus,
        "pmus": len(loaded.pmu),
        "description": loaded.description,
    }


@click.command("machines")
@click.argument("name", required=False, shell_complete=complete_from(machine.builtin_names))
@json_option
def command(name: str | None, as_json: bool) -> None:
    """List the built-in machines, or print one as TOML.

    \b
    Examples:
      perffs machines
      perffs machines generic > mine.toml
    """
    if name is None:
        print_listing([_summary(one) for one in machine.builtin_names()], as_json)
    elif as_json:
        print_json(tomli.loads(schema.read_text(machine.find(name))))
    else:
        click.echo(schema.read_text(machine.find(name)), nl=False)

"""The options that `mount`, `run` and `perffs.boot` share, and the files that they name."""

import shlex
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from perffs.abi.constants import ByteOrder
from perffs.abi.releases import DEFAULT_RELEASE
from perffs.config import machine as machines
from perffs.config import scenario as scenarios
from perffs.config.machine import Machine
from perffs.config.scenario import Scenario
from perffs.errors import BadSetting, StartError
from perffs.text import readable


class Options(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """As the user spelled them; booting checks them."""

    machine: str | None = None
    cpus: int | None = None
    scenario: str = "demo"
    clock: Literal["realtime", "manual"] = "realtime"
    step: str | None = None
    rate: tuple[str, ...] = ()
    set: tuple[str, ...] = ()
    kernel: str = DEFAULT_RELEASE
    byte_order: ByteOrder = sys.byteorder
    seed: int = 0

    def replay_flags(self) -> str:
        """The command-line flags that a journal of this run must be replayed with."""
        words = []
        for name, value in msgspec.to_builtins(self).items():
            if name in ("scenario", "clock"):
                continue
            repeats = value if isinstance(value, tuple | list) else [value]
            for one in repeats:
                words += ["--" + name.replace("_", "-"), str(one)]
        return shlex.join([*words, "--clock", "manual"])


class Setup(NamedTuple):
    """All that a boot needs, with every file read."""

    options: Options
    machine: Machine
    machine_source: str
    scenario: Scenario

    def warnings(self) -> list[str]:
        """For whoever boots it to show to the user."""
        return [f"{self.machine_source}: {warning}" for warning in self.machine.warnings()]


def load(options: Options) -> Setup:
    scenario = scenarios.load(scenarios.find(options.scenario))
    if options.machine or not scenario.machine:
        path = machines.find(options.machine or machines.DEFAULT)
    else:
        try:
            path = machines.find(scenario.machine, Path(scenario.source).parent)
        except StartError as error:
            raise BadSetting(scenario.source, "machine", str(error)) from None
    if options.machine or scenario.machine:
        # A journal is saved elsewhere, where a relative path would find nothing.
        builtin = path.parent == machines.BUILTIN
        scenario.start["machine"] = path.stem if builtin else readable(str(path.absolute()))
    return Setup(options, machines.load(path), str(path), scenario)

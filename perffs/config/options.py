"""The options that `mount`, `run` and `perffs.boot` share, and the files that they name."""

import posixpath
import sys
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from perffs.abi.constants import TYPE_TRACEPOINT, ByteOrder
from perffs.abi.releases import DEFAULT_RELEASE
from perffs.config import host_events
from perffs.config import machine as machines
from perffs.config import scenario as scenarios
from perffs.config.machine import Machine
from perffs.config.pmus import CoreSpec, TracepointSpec
from perffs.config.scenario import Scenario
from perffs.config.schema import located
from perffs.errors import BadSetting, StartError, invalid, quoted
from perffs.text import parse_cpu_list, parse_int, readable, shell_word

BAD_OPTION = "bad option"  # in a message, it stands where a file's name would
_MOST_COUNTERS = 32


class Setting(NamedTuple):
    """A write to the tree, and the option that asked for it."""

    option: str
    path: str
    value: str


def _setting(text: str) -> Setting:
    path, equals, value = text.partition("=")
    if not equals:
        raise BadSetting(BAD_OPTION, f"--set {quoted(text)}", "must be PATH=VALUE")
    path = posixpath.normpath("/" + path.strip()).strip("/")
    if path.startswith("clock/"):
        reason = "the clock starts at 0; use --clock for its mode"
        raise BadSetting(BAD_OPTION, f"--set {path}", reason)
    return Setting(f"--set {path}", path, value)


class Options(msgspec.Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """As the user spelled them; booting checks them."""

    machine: str | None = None
    cpus: int | None = None
    scenario: str = "demo"
    clock: Literal["realtime", "manual"] = "realtime"
    step: str | None = None
    rate: tuple[str, ...] = ()
    set: tuple[str, ...] = ()
    kernel: str | None = None
    byte_order: ByteOrder = sys.byteorder
    seed: int = 0
    paranoid: int | None = None
    offline: str | None = None
    watchdog: bool | None = None
    counters: int | None = None
    tracepoints: bool = False
    # For real programs.
    counts: Literal["rates", "executed"] = "rates"
    executed_in: tuple[str, ...] = ()
    host_events: bool = False

    @property
    def release(self) -> str:
        return DEFAULT_RELEASE if self.kernel is None else self.kernel

    def settings(self) -> list[Setting]:
        """The writes to make before the start. `set` comes last, and so has the last word."""
        settings = []
        if self.paranoid is not None:
            path = "proc/sys/kernel/perf_event_paranoid"
            settings.append(Setting("--paranoid", path, str(self.paranoid)))
        if self.watchdog is not None:
            path = "proc/sys/kernel/nmi_watchdog"
            settings.append(Setting("--watchdog", path, str(int(self.watchdog))))
        with located(BAD_OPTION, "--offline"):
            for cpu in parse_cpu_list(self.offline or "", "the list"):
                path = f"sys/devices/system/cpu/cpu{cpu}/online"
                settings.append(Setting(f"--offline {cpu}", path, "0"))
        return settings + [_setting(text) for text in self.set]

    def replay_flags(self) -> str:
        """The command-line flags that a journal of this run must be replayed with."""
        words = []
        for name, value in msgspec.to_builtins(self).items():
            if name in ("counts", "executed_in", "host_events", "scenario", "clock"):
                continue
            if isinstance(value, bool):
                words.append(f"--{name}" if value else f"--no-{name}")
                continue
            repeats = value if isinstance(value, tuple | list) else [value]
            for one in repeats:
                words += ["--" + name.replace("_", "-"), str(one)]
        return " ".join(map(shell_word, [*words, "--clock", "manual"]))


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
    if options.executed_in and options.counts != "executed":
        raise BadSetting(BAD_OPTION, "--executed-in", "it chooses programs for --counts executed")
    scenario = scenarios.load(scenarios.find(options.scenario))
    if options.cpus is None:
        options = msgspec.structs.replace(options, cpus=scenario.cpus)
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
    machine = machines.load(path)
    if options.counters is not None:
        with located(BAD_OPTION, "--counters"):
            _set_counters(machine, options.counters)
    if options.tracepoints:
        with located(BAD_OPTION, "--tracepoints"):
            _add_tracepoints(machine)
    if options.host_events:
        with located(BAD_OPTION, "--host-events"):
            host_events.add_pmus(machine)
            cpus = host_events.enough_cpus(machine, options.cpus)
        options = msgspec.structs.replace(options, cpus=cpus)
    return Setup(options, machine, str(path), scenario)


def _add_tracepoints(machine: Machine) -> None:
    """In the place of a captured machine's tracepoint PMU, which refuses every event."""
    if not machine.perf_event:
        raise invalid(f"{machine.name} has no perf_event")
    others = [
        pmu for pmu in machine.pmu if pmu.type != TYPE_TRACEPOINT and pmu.name != "tracepoint"
    ]
    machine.pmu = [*others, TracepointSpec(name="tracepoint", type=TYPE_TRACEPOINT)]


def _set_counters(machine: Machine, counters: int) -> None:
    parse_int(str(counters), "the number of counters", 0, _MOST_COUNTERS)
    cores = [pmu for pmu in machine.pmu if isinstance(pmu, CoreSpec)]
    if not cores:
        raise invalid(f"{machine.name} has no core PMU with general counters")
    for pmu in cores:
        pmu.counters = counters

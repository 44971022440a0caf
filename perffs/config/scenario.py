"""Scenario files: what the machine is doing. A journal is one too."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, field

from perffs import limits
from perffs.config import schema
from perffs.config.schema import (
    Duration,
    Lines,
    Numbers,
    Rates,
    Share,
    Size,
    Strings,
    Table,
    Text,
    located,
)
from perffs.errors import StartError, did_you_mean, invalid, quoted
from perffs.text import U32

BUILTIN = Path(__file__).parent / "scenarios"
BUILTIN_NAMES = ("demo", "idle")
ACTIONS = ("write", "append", "mkdir", "rmdir", "consume", "read")
_TAKE_A_VALUE = ("write", "append", "consume")

Pid = Annotated[int, Meta(ge=1, le=limits.PID)]
CpuIndex = Annotated[int, Meta(ge=0, lt=limits.CPUS)]


class ThreadSpec(Table, kw_only=True):
    """What each thread has for itself. A thread takes what it leaves out from its process."""

    comm: str | None = None
    cpu: CpuIndex | None = None
    sleeping: bool | None = None
    kernel: Share | None = None
    guest: Share | None = None
    guest_kernel: Share | None = None
    rates: Rates = field(default_factory=Rates)
    stacks: Lines | None = None
    frames: Lines | None = None
    branches: Lines | None = None
    accesses: Lines | None = None


class OtherThread(ThreadSpec, kw_only=True):
    tid: Pid


class TaskSpec(ThreadSpec, kw_only=True):
    pid: Pid | None = None
    ppid: Annotated[int, Meta(ge=0, le=limits.PID)] | None = None
    threads: list[Pid | OtherThread] = []
    uid: Annotated[int, Meta(ge=0, lt=U32)] | None = None
    cgroup: str | None = None
    maps: Lines | None = None
    namespaces: Numbers = field(default_factory=Numbers)
    build_ids: Strings = field(default_factory=Strings)
    memlock: Size | None = None
    kernel_thread: bool = False


class Step(NamedTuple):
    """One change to the tree, at a time."""

    time: int
    action: str
    path: str
    value: str | None = None


class At(Table):
    time: Duration
    write: str | None = None
    append: str | None = None
    mkdir: str | None = None
    rmdir: str | None = None
    consume: str | None = None
    read: str | None = None
    value: Text | None = None

    def step(self) -> Step:
        given = [action for action in ACTIONS if getattr(self, action) is not None]
        if len(given) != 1:
            raise invalid(f"needs exactly one of {', '.join(ACTIONS)}")
        action = given[0]
        if (self.value is None) == (action in _TAKE_A_VALUE):
            raise invalid(f"{action} {'needs a' if self.value is None else 'takes no'} value")
        parts = [part for part in getattr(self, action).split("/") if part not in ("", ".")]
        if ".." in parts:
            raise invalid(f"{action} must be a path inside the tree, without '..'")
        if parts[:1] == ["clock"]:
            raise invalid("a timed step cannot touch clock/")
        return Step(int(self.time), action, "/".join(parts), self.value)


class ScenarioFile(Table):
    format: int = schema.FORMAT
    machine: str | None = None
    cpus: Annotated[int, Meta(ge=1, le=limits.CPUS)] | None = None
    task: list[TaskSpec] = []
    rates: Rates = field(default_factory=Rates)
    at: list[At] = []


class Scenario(NamedTuple):
    source: str
    machine: str | None
    cpus: int | None
    tasks: list[TaskSpec]
    rates: Rates
    steps: list[Step]
    start: dict[str, Any]  # the file without its steps, which is how a journal begins


def find(name: str) -> Path:
    if name in BUILTIN_NAMES:
        return BUILTIN / f"{name}.toml"
    if name.isalpha() and len(name) < limits.NAME_BYTES and not Path(name).exists():
        hint = did_you_mean(name, BUILTIN_NAMES)
        raise StartError(f"there is no scenario or file called {quoted(name)}{hint}")
    return Path(name)


def load(path: Path) -> Scenario:
    return from_data(schema.parse_toml(schema.read_text(path), str(path)), str(path))


def from_data(data: dict[str, Any], source: str) -> Scenario:
    """`data` loses its steps, which would otherwise be in memory three times over."""
    file = schema.convert(data, ScenarioFile, source)
    data.pop("at", None)
    with located(source, "task"):
        limits.check(len(file.task), limits.TASKS, "tasks")
    steps = []
    for index, at in enumerate(file.at):
        with located(source, f"at[{index}]"):
            steps.append(at.step())
    return Scenario(source, file.machine, file.cpus, file.task, file.rates, steps, data)


def start_text(scenario: Scenario) -> str:
    """The scenario as TOML, without its steps."""
    import tomli_w

    return tomli_w.dumps({"format": schema.FORMAT} | scenario.start)


def step_text(step: Step) -> str:
    import tomli_w

    table = {"time": step.time, step.action: step.path}
    if step.value is not None:
        table["value"] = str(step.value)
    return "\n[[at]]\n" + tomli_w.dumps(table)

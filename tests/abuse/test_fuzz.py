"""No input may give anything but a refusal, or disturb a bystander.

Seeded and quick by default; `--hypothesis-profile long` tries much more.
"""

import contextlib
import functools
import itertools
import json
import operator
import sys
import tomllib

import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from perffs.abi import attr as attrs
from perffs.abi import constants as c
from perffs.abi.syntax import parse_format
from perffs.config import machine as machines
from perffs.config.scenario import ACTIONS, TaskSpec
from perffs.errors import PerfError, StartError
from perffs.kernel import Buffer, Caller
from perffs.machine.files import is_writable
from perffs.tree.nodes import finish
from perffs.tree.task_ctl import FILES as TASK_REQUESTS
from perffs.world.memory import parse_mapping
from tests.support.machine import InProcess

many = settings(max_examples=3 * settings().max_examples)

EDGES = [0, 1, 2, 3, 8, 100, 4096, 65528, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1, 2**64, -1]
numbers = st.sampled_from(EDGES)
ODD = [
    "",
    "1e99",
    "1e-99",
    "0x",
    "1_",
    "1.5",
    "\u0661",
    "\u00b2",
    "?",
    "'",
    "\\",
    "9" * 5000,
    "../x",
]
values = st.one_of(numbers.map(str), st.sampled_from(ODD), st.text(max_size=6))
EVENTS = ["cycles", "task-clock", "cs", "faults", "dummy", "nest_mem/read/", "r3c", "LLC-loads"]
KEYS = [*attrs.WORDS, *attrs.BIT_FIELDS, *attrs.UNION_NAMES]
KEYS += ["pid", "cpu", "group", "output", "pages", "overwrite", "uid", "memlock", "caller", "flags"]
KEYS += ["call", "errno", "skip", "times", "tid", "comm", "path", "kernel", "offset", "value"]
words = st.one_of(
    st.sampled_from([*KEYS, *EVENTS, "group=e", "output=e", "1", "group", "call=output", "1ms"]),
    st.builds("{}={}".format, st.sampled_from(KEYS), values),
    values,
)
PIECES = [*EVENTS, "cpu", "/", ":", ",", "=", "event", "config", "period", "ukpP", "0xff", "?"]
syntax = st.lists(st.sampled_from(PIECES) | values, max_size=8).map("".join)
lines = st.lists(words, max_size=5).map(" ".join)
hexes = numbers.map(lambda number: f"{abs(number):x}")
names = st.sampled_from(["", "/bin/a", "/", "/..", "//anon", "[stack]", "/a/b", "/a"]) | st.text()
mappings = st.builds(
    "{}-{} {} {} {}:{} {} {}".format,
    *(hexes, hexes, st.sampled_from(["r-xp", "rw-s", "rwx"]), hexes, hexes, hexes, numbers, names),
)
stacks = st.builds(
    "{} {}".format, st.sampled_from(["a", "a;b_[k]", "_[k]", ";"]) | st.text(), values
)
scalars = st.one_of(st.none(), st.booleans(), numbers, values, st.floats(allow_nan=False), mappings)
trees = st.recursive(
    scalars | stacks,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                ["dev", "inode", "abi", "regs", "data", "values", "cycles", "tid", "net"]
            ),
            inner,
            max_size=3,
        )
    ),
    max_leaves=6,
)
EVERY_FIELD = sum(c.SAMPLE_BITS.values()) & ~(
    c.SAMPLE_BRANCH_STACK | c.SAMPLE_AUX | c.SAMPLE_WEIGHT
)
SAMPLER = (
    f"cycles pid=100 sample_period=1e6 sample_type={EVERY_FIELD} sample_regs_user=1"
    " sample_regs_intr=1 read_format=31 sample_id_all mmap2 mmap_data comm task pages=32"
)


def browse(box, path=""):
    """Read every listed file."""
    for name in box.listdir(path):
        node = box.files.resolve(f"{path}/{name}").node
        if hasattr(node, "names"):
            browse(box, f"{path}/{name}")
        elif name != "ring":
            with contextlib.suppress(PerfError):
                box.bytes(f"{path}/{name}")


@contextlib.contextmanager
def watched_machine():
    """Task 100 and the event `e` may be abused; task 200's event must not notice."""
    box = InProcess()
    box.spawn(100, cpu=0)
    box.spawn(200, cpu=3)
    box.open(SAMPLER, "e")
    bystander = box.open("task-clock pid=200", "bystander")
    yield box
    box.kernel.check_invariants()
    box.write("faults", "")
    box.advance("5ms")
    box.kernel.check_invariants()
    for directory in ("events", "tasks", "symfs"):
        browse(box, directory)
    InProcess(box.text("journal"))
    for line in box.text("events/e/records").splitlines():
        json.loads(line)
    assert bystander.count() == (5_000_000,) * 3


def attempt(box, path, data):
    with contextlib.suppress(PerfError):
        finish(box.files.write(path, data if isinstance(data, bytes) else data.encode()))
    box.kernel.check_invariants()


@many
@given(st.sampled_from(EVENTS) | syntax, st.sampled_from(["pid=100", "cpu=0", ""]), lines)
def test_open_requests(event, target, rest):
    with watched_machine() as box:
        box.mkdir("events/f")
        attempt(box, "events/f/open", f"{event} {target} {rest}")


PATHS = [f"tasks/100/{name}" for name in ("comm", "maps", "rates", "stacks", "modes", "cgroup")]
PATHS += [f"tasks/100/ctl/{name}" for name in TASK_REQUESTS]
PATHS += [f"events/e/ctl/{name}" for name in ("enable", "refresh", "period", "set_output")]
PATHS += ["events/e/ctl/emit_sideband", "events/e/inject", "faults", "hw/nest_mem/ctl/set"]
PATHS += ["proc/sysrq-trigger", "proc/sys/kernel/perf_event_max_sample_rate"]
anything = st.one_of(lines, values, mappings, stacks, st.binary(max_size=20))


@many
@given(st.lists(st.tuples(st.sampled_from(PATHS), anything), min_size=1, max_size=8))
def test_control_writes(writes):
    with watched_machine() as box:
        for path, data in writes:
            attempt(box, path, data)


@many
@given(st.lists(mappings, min_size=1, max_size=4), stacks)
def test_mappings_and_stacks(maps, stack):
    with watched_machine() as box:
        attempt(box, "tasks/100/stacks", stack)
        for index, line in enumerate(maps):
            attempt(box, "tasks/100/ctl/mmap" if index else "tasks/100/maps", line)
        shown = [parse_mapping(line) for line in box.text("tasks/100/maps").split("\n")[:-1]]
        assert all(a.end <= b.start for a, b in itertools.pairwise(shown))


FIELDS = ["misc", "size", "pid", "ip", "ips", "raw", "values", "regs_user", "stack_user", "comm"]
FIELDS += ["filename", "build_id", "namespaces", "sample_id", "data", "time", "id", "lost"]


@many
@given(
    st.sampled_from([kind.name for kind in c.RecordType] + ["SAMPLE"] * 9) | scalars,
    st.dictionaries(st.sampled_from(FIELDS), trees, max_size=2),
)
def test_injected_records(kind, fields):
    with watched_machine() as box:
        attempt(box, "events/e/inject", json.dumps({"type": kind, **fields}))


@many
@given(st.lists(st.tuples(st.integers(0, 143), st.integers(0, 255)), max_size=6), st.booleans())
def test_attr_bytes(changes, on_a_task):
    data = bytearray(attrs.Attr(sample_period=10**6).pack(sys.byteorder) + bytes(8))
    for at, byte in changes:
        data[at] = byte
    with watched_machine() as box, contextlib.suppress(PerfError):
        slot, caller = box.system.tree.add_slot("f"), Caller(Buffer(data.ljust(4096, b"\0")))
        with box.kernel.perf_event_open(caller, 0, 100 if on_a_task else -1, 0, -1, 0) as file:
            file.mmap(caller, 5 * 4096)
            slot.hold(file, "")


@given(st.lists(st.sampled_from(["config", "1", ":", "-", ",", "63", "64"]) | values).map("".join))
def test_format_strings(text):
    with contextlib.suppress(PerfError):
        field = parse_format(text)
        most = (1 << len(field.bits)) - 1
        assert field.spread(most).bit_count() == len(field.bits)
        assert field.spread(most) < 2**64


def without_none(value):
    if isinstance(value, dict):
        return {key: without_none(item) for key, item in value.items() if item is not None}
    return [without_none(v) for v in value if v is not None] if isinstance(value, list) else value


@many
@given(
    st.dictionaries(st.sampled_from(TaskSpec.__struct_fields__), trees, max_size=3),
    st.dictionaries(st.sampled_from([*ACTIONS, "time", "value"]), trees | st.sampled_from(PATHS)),
)
def test_scenario_files(task, step):
    text = tomli_w.dumps(without_none({"task": [task], "at": [step] if step else []}))
    try:
        box = InProcess(text)
    except StartError as error:
        assert str(error).startswith("test.toml: ")
        return
    box.open("cycles cpu=0 sample_period=1e6 sample_type=ip,callchain,tid")
    box.advance("5ms")
    box.kernel.check_invariants()
    for directory in ("events", "tasks", "symfs"):
        browse(box, directory)
    assert InProcess(box.text("journal")).listdir("tasks") == InProcess(text).listdir("tasks")


def device_controls(box, path=""):
    """The writable files that only some machines have."""
    for name in box.listdir(path):
        below = f"{path}/{name}".lstrip("/")
        node = box.files.resolve(below).node
        if hasattr(node, "names"):
            if below.split("/")[0] in ("hw", "perfmon") or below in ("tasks", "tasks/100"):
                yield from device_controls(box, below)
        elif is_writable(node) and (name == "frames" or not below.startswith("tasks")):
            yield below


def event_names(box):
    strings = box.system.tree.strings
    aliases = [f"{pmu}/{alias}/" for pmu in strings for alias in strings[pmu].aliases()[:4]]
    return [*EVENTS, *aliases, *(f"{pmu}/config=1/" for pmu in strings)]


DEVICE_WORDS = ["pid=100", "entries=3", "pmds=0x20", "notify=100", "enable", "start", "restart"]
DEVICE_WORDS += ["4", "4 0x1208", "-1000000", "r15=0x13c00", "0x13c00", "back=0x13d00", "ret=1"]
DEVICE_WORDS += ["sample_period=1e6", "sample_type=ip,callchain,raw", "chip=1", "offset=8"]
device_lines = st.lists(st.sampled_from(DEVICE_WORDS) | words, min_size=1, max_size=3).map(" ".join)


def exercise(box, steps):
    box.spawn(100, cpu=0, kernel=0.5)
    with contextlib.suppress(PerfError):
        box.write("perfmon/create", "pid=100 entries=3 pmds=0x20 notify=100")
    controls, events = sorted(device_controls(box)), event_names(box)
    for at, target, line in steps:
        if target:
            with contextlib.suppress(PerfError):
                box.open(f"{events[at % len(events)]} {target} {line if at % 3 else ''}")
        else:
            attempt(box, controls[at % len(controls)], line)
            attempt(box, f"sys/devices/system/cpu/cpu{at % 3}/online", str(at // 3 % 2))
        box.advance("3ms")
    attempt(box, "proc/sysrq-trigger", "p")
    for directory in {"events", "proc", "perfmon"} & set(box.listdir("")):
        browse(box, directory)


targets = st.sampled_from(["", "", "pid=100", "cpu=0", "cpu=1", "cpu=0 group=e1"])
device_steps = st.lists(st.tuples(st.integers(0, 999), targets, device_lines), max_size=10)


@given(st.sampled_from(machines.builtin_names()), device_steps)
def test_every_machines_drivers(name, steps):
    exercise(InProcess(machine=name, cpus=4), steps)


def places(data, path=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield (*path, key)
        if isinstance(value, dict | list):
            yield from itertools.islice(places(value, (*path, key)), 40 if path else None)


@given(st.sampled_from(machines.builtin_names()), st.integers(0, 9999), trees, device_steps)
def test_machine_files(tmp_path_factory, name, at, value, steps):
    data = tomllib.loads(machines.find(name).read_text())
    every = list(places(data))
    *above, key = every[at % len(every)]
    functools.reduce(operator.getitem, above, data)[key] = value
    path = tmp_path_factory.mktemp("machine") / "changed.toml"
    path.write_text(tomli_w.dumps(without_none(data)))
    try:
        box = InProcess(machine=path, cpus=4)
    except StartError as error:
        assert str(error).startswith(f"{path}: ")
        return
    exercise(box, steps)

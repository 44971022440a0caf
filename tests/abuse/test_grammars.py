"""Inputs with a grammar of their own, which random words would seldom get into."""

import contextlib
import json
import tomllib
from types import SimpleNamespace

import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from perffs import records
from perffs.config.importing import perf_data, profile
from perffs.errors import PerfError, StartError
from perffs.machine.files import is_writable
from tests.abuse.test_fuzz import (
    anything,
    attempt,
    browse,
    hexes,
    many,
    numbers,
    trees,
    values,
    without_none,
)
from tests.support.machine import InProcess

few = settings(max_examples=settings().max_examples // 4)  # where each boots two large machines


def one_of(*words):
    return st.sampled_from(words)


def mostly(*words):
    """A line gets past its parser only if all its words are good, so most must be."""
    return st.integers(0, 7).flatmap(lambda n: one_of(*words) if n else values)


def line_of(*required, options=()):
    pairs = [value.map(f"{key}={{}}".format) for key, value in dict(options).items()]
    optional = st.lists(st.one_of(pairs), max_size=3, unique_by=lambda word: word.split("=")[0])
    return st.builds(lambda words, more: " ".join([*words, *more]), st.tuples(*required), optional)


SWITCHES = "sched:sched_switch sample_period=1 sample_type=raw"
SAMPLERS = [
    "cycles sample_period=1e6 sample_type=ip,branch_stack branch_sample_type=any",
    "cycles sample_period=1e6 sample_type=branch_stack branch_sample_type=call_stack,user",
    "cpu/mem-loads/p sample_period=1e5 sample_type=addr,data_src,weight,phys_addr,data_page_size",
]


@contextlib.contextmanager
def sampled_machine(*requests):
    """Whatever is done to it, it must go on running, show its files and replay its journal."""
    options = {"machine": "intel-skylake", "cpus": 2, "tracepoints": True}
    box = InProcess(**options)
    box.spawn(100, cpu=0, kernel=0.25)
    box.spawn(101, cpu=0)
    events = [box.open(f"{request} pid=100") for request in requests]
    yield box
    box.advance("9ms")
    box.kernel.check_invariants()
    for directory in ("tasks/100", "symfs"):
        browse(box, directory)
    replay = InProcess(box.text("journal"), **options)
    replay.advance(box.text("clock/now"))
    for event in events:
        shown = event.bytes("records")
        assert replay.bytes(f"{event.path}/records") == shown
        for line in shown.splitlines():
            records.parse(line)


addresses = mostly("0x0", "0x401000", "0x1401000", "0x2000000", hex(2**63), hex(2**64 - 1))
functions = mostly("main", "dot", "read_[k]", "_[k]", "'a b'", "a=b", "0X1")
ends = addresses | functions
branches = line_of(
    mostly("cond", "call", "ret", "ind_call", "syscall", "sysret", "irq"),
    *(ends, ends),
    options={"mispredicted": mostly("0", "1"), "cycles": mostly("0", "1", "65535")},
)
accesses = line_of(
    mostly("load", "store"),
    addresses | st.builds("{}-{}".format, addresses, addresses | one_of("0x1401040")),
    options={
        "level": mostly("L1", "l3", "RAM"),
        "latency": mostly("1", "65535"),
        "page_size": mostly("1", "2M", "64G"),
        "in": functions,
        "name": functions,
        "weight": mostly("0", "1e-24", "1e15"),
    },
)
rivals = line_of(
    mostly("pinned", "flexible"),
    options={"cpu": mostly("0", "0-1", "1,0", "2"), "counters": mostly("1", "4")},
)
LISTS = {"tasks/100/branches": branches, "tasks/100/accesses": accesses, "rivals": rivals}


@few
@given(st.data())
def test_lists_read_back_as_they_can_be_written(data):
    with sampled_machine(*SAMPLERS) as box:
        for path, lines in LISTS.items():
            for line in data.draw(st.lists(lines, min_size=1, max_size=4)):
                with contextlib.suppress(PerfError):
                    box.write(path, line, append=True)
            shown = box.text(path)

            box.write(path, shown)

            assert box.text(path) == shown
            box.advance("3ms")


comparisons = st.tuples(
    mostly("prev_pid", "next_prio", "common_pid", "prev_state"),
    mostly("==", "!=", "<", "&"),
    mostly("100", "-1", "0x64", "0144"),
) | st.tuples(
    mostly("prev_comm", "next_comm"), mostly("==", "~"), mostly('"t*"', "'['", '"[!]"', '"[z-a]"')
)
filters = st.recursive(
    comparisons.map(" ".join),
    lambda inner: (
        st.builds("{} {} {}".format, inner, mostly("&&", "||"), inner)
        | st.builds(str.format, one_of("({})", "!{}", "({}", "{})", "!" * 2000 + "{}"), inner)
    ),
    max_leaves=4,
)


@few
@given(st.lists(filters, min_size=4, max_size=4))
def test_tracepoint_filters(texts):
    with sampled_machine(*[SWITCHES] * len(texts)) as box:
        for number, text in enumerate(texts, 1):
            attempt(box, f"events/e{number}/ctl/filter", text)


def writable_files(box, path=""):
    for name in box.listdir(path):
        below = f"{path}/{name}".lstrip("/")
        ref = box.files.resolve(below)
        if ref.path != below:  # a link
            continue
        if hasattr(ref.node, "names"):
            yield from writable_files(box, below)
        elif is_writable(ref.node):
            yield below


@few
@given(anything)
def test_every_writable_file(data):
    """They are found by a walk, so that a new file cannot be left out."""
    with sampled_machine(SWITCHES, "intel_pt// aux_pages=1") as box:
        for path in list(writable_files(box)):
            if not path.startswith(("clock/", "tasks/101/")):  # an advance may take for ever
                attempt(box, path, data)


SETTINGS = ["rivals", "faults", "programs/cpu", "sys/devices/cpu/rdpmc", "spawn", "log", "..", ""]
small = st.integers(-1, 5)
OPTIONS = {
    "cpus": small | numbers.filter(lambda number: number != 4096),
    "step": mostly("1ms", "0"),
    "rate": st.tuples(st.builds("{}={}".format, mostly("cycles", "r3c"), mostly("1e9", "0"))),
    "set": st.tuples(st.builds("{}={}".format, one_of(*SETTINGS), rivals | values)),
    "kernel": mostly("3.10", "6.18"),
    "seed": numbers,
    "paranoid": numbers,
    "offline": mostly("0", "0-3", "1,2"),
    "watchdog": st.booleans(),
    "counters": small | numbers,
    "tracepoints": st.booleans(),
}
few_options = st.lists(one_of(*OPTIONS), max_size=3).flatmap(
    lambda names: st.fixed_dictionaries({name: OPTIONS[name] for name in names})
)


@given(few_options)
def test_options(options):
    try:
        box = InProcess(scenario="demo", **options)
    except StartError as error:
        assert str(error).startswith(("bad option: --", "/"))  # the demo's tasks may not fit
        return
    with contextlib.suppress(PerfError):
        box.open("cycles pid=4242 sample_period=1e6")
    box.advance("5ms")
    box.kernel.check_invariants()
    tomllib.loads(box.text("journal"))


CACHE = {
    "level": st.integers(0, 5),
    "size": mostly("32K", "1G", "512"),
    "type": mostly("data", "instruction", "unified"),
    "ways": one_of(1, 8, 1024) | trees,
    "line_size": one_of(16, 48, 4096),
    "shared_by": one_of("core", "socket") | numbers,
    "cpus": mostly("0", "1-3", "4095"),
}
caches = st.fixed_dictionaries(
    {key: CACHE[key] for key in ("level", "size")},
    optional={key: value for key, value in CACHE.items() if key not in ("level", "size")},
)


@given(st.lists(caches, min_size=1, max_size=2))
def test_caches(tmp_path_factory, tables):
    path = tmp_path_factory.mktemp("machine") / "caches.toml"
    path.write_text(tomli_w.dumps(without_none({"extends": "generic", "cache": tables})))
    try:
        box = InProcess(machine=path)
    except StartError as error:
        assert str(error).startswith(f"{path}: ")
        return
    browse(box, "sys/devices/system/cpu/cpu1/cache")
    box.text("proc/cpuinfo")


# What perf script prints. Its numbers are those of the file's fields, and its names are anything.
ids = one_of(-1, 0, 1, 2, 3, 4_194_304)
words = hexes.filter(lambda digits: len(digits) <= 16)
any_names = one_of("", "a", "a b", "a;b", "_[k]", "/bin/a", "[kernel.kallsyms]") | st.text(
    st.characters(codec="utf-8", exclude_characters="\0\n\r"), max_size=15
)
frames = st.builds("{} {} ({})".format, words, any_names, any_names)
happenings = st.one_of(
    st.builds(
        "{} {}: {}".format,
        one_of(0, 1, 250_000, 2**47),
        one_of("cycles:u", "cpu-clock", "dummy", "sched:sched_switch", "cpu/event=1/"),
        frames | st.lists(frames, max_size=3).map(lambda lines: "\n\t".join(["", *lines])),
    ),
    st.builds(
        "PERF_RECORD_MMAP2 {0}/{0}: [0x{1}(0x{2}) @ 0x{3} {4}]: r-xp {5}".format,
        *(ids, words, words, words, one_of("08:02 7 0", "<00ff>", "<>"), any_names),
    ),
    st.builds("PERF_RECORD_FORK({0}:{0}):({1}:{1})".format, ids, ids),
    st.builds("PERF_RECORD_COMM exec: {0}:{1}/{1}".format, any_names, ids),
)
times = one_of("0.000000000", "1.000000000", "1.000000001", "18446744073.709551615")
threads = one_of("-1/-1", "0/0", "1/1", "1/-1", "1/11", "2/2", "2/1", "3/11", "4194304/4194304")
script_lines = st.builds("{} {} {}: {}\n".format, any_names, threads, times, happenings)


@many
@given(st.lists(script_lines, min_size=1, max_size=6).map("".join))
def test_an_imported_profile_boots(script):
    lines = [f"{line}\n" for line in script.split("\n")]
    data = SimpleNamespace(path="perf.data", header=dict, records=lambda: perf_data._parse(lines))
    try:
        scenario = profile.scenario_of(data)
    except StartError as error:
        assert str(error).startswith("perf.data: ")
        return

    assert json.loads(InProcess(scenario).text("overview.json"))["cpus"]


def test_a_tid_that_comes_again_in_another_process_is_another_thread():
    lines = [f"a {ids} 1.000000000: 100 cycles: 1000 f (/bin/a)\n" for ids in ("2/1", "1/9", "3/9")]
    data = SimpleNamespace(path="perf.data", header=dict, records=lambda: perf_data._parse(lines))

    tasks = tomllib.loads(profile.scenario_of(data))["task"]

    threads = {task["pid"]: [thread["tid"] for thread in task["threads"]] for task in tasks}
    assert threads == {2: [4], 1: [9], 3: [5]}

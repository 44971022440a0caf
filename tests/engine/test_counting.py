"""perf stat under --counts executed."""

import json
import shutil
from subprocess import PIPE

import pytest

import perffs
from perffs.run.engine.protocol import Kind
from tests.engine.conftest import executed, perf_stat
from tests.engine.random_programs import Program, totals
from tests.support.commands import REPO

EXACT = "instructions:u,branches:u"
MODELLED = "cycles,instructions,branch-misses,cache-references,cache-misses"


def values(*arguments, **options):
    return [line.value for line in perf_stat(*arguments, **options)]


@pytest.mark.parametrize("flags", [[], ["--step", "1s"], ["--machine", "amd-zen4"]], ids=str)
def test_a_million_instructions(program, flags):
    events = f"{EXACT},instructions:k,instructions"
    assert values(events, program("million.S"), flags=flags) == [1_000_000, 499_998, 0, 1_000_000]


def test_on_a_manual_clock_the_code_counts_and_takes_no_time(program):
    with perffs.boot(counts="executed", mount=False) as box:
        script = f"echo; read go; exec {program('million.S')}"
        with box.popen(script, shell=True, stdin=PIPE, stdout=PIPE) as waiting:
            waiting.stdout.readline()
            event = box.open("instructions", pid=waiting.pid, disabled=1, enable_on_exec=1)
            waiting.communicate(b"\n")
        assert event.read()[:3] == (1_000_000, 0, 0)


def test_a_random_program_agrees_with_single_stepping(program, tmp_path):
    made = Program(seed=100, rounds=30).build(tmp_path / "random")
    expected = totals(made.single_step(program("step.c")))
    kinds = {
        "instructions": Kind.INSTRUCTIONS,
        "r01c4": Kind.CONDITIONAL,
        "cpu/event=0xc4,umask=0x20/": Kind.TAKEN,
        "L1-dcache-loads": Kind.LOADS,
        "r82d0": Kind.STORES,
    }
    counted = values(",".join(kinds), made.path, flags=["--machine", "intel-skylake"])
    assert counted == [expected[kind] for kind in kinds.values()]


@pytest.mark.parametrize(
    ("case", "flags", "loops"), [("split", ["-static"], 4), ("split", [], 4), ("fork", [], 5)]
)
def test_more_rounds_add_exactly_their_instructions(program, case, flags, loops):
    script = 'for n in 100000 300000; do perf stat -x, -e "$0" "$@" $n; done'
    done = executed("--", "sh", "-c", script, EXACT, program("work.c", *flags), case)
    counts = [int(line.split(",")[0]) for line in done.stderr.splitlines()]
    assert [counts[2] - counts[0], counts[3] - counts[1]] == [loops * 400_000, loops * 200_000]


def test_threads_inherit_or_do_not(program):
    command = [program("work.c"), "threads", "10000000"]
    (inherited,), (alone,) = (
        values("branches", *command, options=options) for options in ([], ["--no-inherit"])
    )
    assert alone < 100_000
    assert 0 < inherited - alone - 40_000_000 < 1000  # starting and ending a thread takes a few


def test_the_models_and_the_clock(program):
    """Twice over 16 MiB misses every line of an 8 MiB cache, and random branches half the time."""
    command = [program("work.c", "-static"), "misses", "100000"]
    lines = perf_stat(MODELLED, *command, flags=["--counters", "6"])
    cycles, instructions, mispredicted, references, misses = (line.value for line in lines)

    assert 0 < misses - 2 * (16 << 20) // 64 < 1000
    assert 0 <= references - misses < 1000
    assert 48_000 < mispredicted < 54_000
    assert cycles == instructions + 15 * mispredicted + 10 * references + 100 * misses
    assert {line.running for line in lines} == {cycles // 2}  # at 2,000 MHz


@pytest.mark.slow_engine
def test_the_caches_are_the_machines(program, tmp_path):
    machine = tmp_path / "roomy.toml"
    levels = [(1, "data", 32 << 10), (2, "unified", 32 << 20)]
    tables = [
        f'[[cache]]\nlevel={n}\ntype="{kind}"\nsize={size}\nways=8' for n, kind, size in levels
    ]
    machine.write_text("\n".join(['extends = "generic"', *tables]))
    command = [program("work.c", "-static"), "misses", "1"]
    (misses,) = values("cache-misses", *command, flags=["--machine", machine])
    assert 0 < misses - (16 << 20) // 64 < 1000  # only the first pass


def test_multiplexed_counts_repeat_with_any_address_randomisation(program):
    events = f"{MODELLED},branches,L1-dcache-loads,task-clock"
    command = [program("work.c"), "misses", "3000000"]
    first, second = (
        perf_stat(events, *command, before=["setarch", *flags]) for flags in (["-R"], ["x86_64"])
    )
    assert first == second
    assert len({line.running for line in first}) > 2


def test_other_programs_and_other_events_keep_their_rates(program, tmp_path):
    million, trace = program("million.S"), tmp_path / "trace"
    shutil.copy(million, tmp_path / "other")
    script = 'for one; do perf stat -x, -e instructions,bus-cycles "$one"; done'
    flags = ["--executed-in", "*/mill*", "--step", "1s", "--trace", trace]
    done = executed(*flags, "--", "sh", "-c", script, "sh", million, tmp_path / "other")

    counts = [int(line.split(",")[0]) for line in done.stderr.splitlines()]
    assert counts == [1_000_000, 10**8, 3 * 10**9, 10**8]
    opens = [call for call in map(json.loads, trace.read_text().splitlines()) if "counts" in call]
    assert [call["counts"] for call in opens[-2:]] == ["executed", "rate"]


def test_status_says_where_a_count_comes_from(engine):
    with (
        perffs.boot(counts="executed", mount=False) as box,
        box.popen(["sh", "-c", "echo; read go"], stdin=PIPE, stdout=PIPE) as waiting,
    ):
        waiting.stdout.readline()
        names = ["branches", "cache-misses", "bus-cycles"]
        said = [box.open(name, pid=waiting.pid).status().counts for name in names]
    assert said == ["executed", "modelled", "rate"]


@pytest.mark.slow_engine
def test_in_a_container_with_no_added_capability(program):
    before = [REPO / "scripts/as-container"]
    assert values(EXACT, program("million.S"), before=before) == [1_000_000, 499_998]

"""The engine alone, against single-stepping on the real CPU."""

import signal
import subprocess
from collections import defaultdict

import pytest

from perffs.abi.branches import BranchKind
from perffs.run.engine.protocol import MOST_BRANCHES, Kind
from perffs.run.engine.selftest import SMALL_PROCESSOR, run_alone
from perffs.run.engine.slot import Alarm, Request, bit_set
from tests.engine.random_programs import Program, totals

EXACT = [kind for kind in Kind if kind < Kind.BRANCH_MISSES]
AX, CX, IP = 0, 2, 8  # in perf_regs
FITTING = 1000  # records that a slot holds, with no daemon to empty it


@pytest.fixture(scope="module", params=range(6))
def case(request, program, tmp_path_factory):
    made = Program(request.param, rounds=3).build(tmp_path_factory.mktemp("random") / "program")
    steps = made.single_step(program("step.c"))
    assert 100 < len(steps) < 2 * FITTING
    return made.path, steps


def run(engine, path, **request):
    done, slot = run_alone(engine, [path], Request(**request))
    assert done.returncode == 0, done.stderr.decode()
    return slot.published()[0], slot.take_records()


@pytest.mark.parametrize("kinds", [EXACT, list(Kind)], ids=["exact", "with models"])
def test_totals(engine, case, kinds):
    path, steps = case
    counts, _ = run(engine, path, counted=bit_set(kinds))
    assert {kind: counts[kind] for kind in EXACT} == {kind: totals(steps)[kind] for kind in EXACT}


def test_instruction_for_instruction(engine, case):
    path, steps = case
    skipped = max(0, len(steps) - FITTING)
    _, records = run(engine, path, alarms=(Alarm(Kind.INSTRUCTIONS, skipped + 1, 1),))

    assert [record.head.ip for record in records] == [step.ip for step in steps[skipped:]]
    for record, step in zip(records[:-1], steps[skipped:], strict=False):
        registers = record.head.registers
        assert registers[IP] == step.next_ip
        if registers[AX] != 102:  # a record is written before its instruction's system call
            assert (registers[AX], registers[CX]) == (step.rax, step.rcx)


def test_every_kind_stops_at_its_nth_event(engine, case):
    path, steps = case
    periods = dict(zip(EXACT, [97, 7, 5, 3, 4, 2, 1, 2, 1, 11, 13], strict=True))
    alarms = tuple(Alarm(kind, period, period) for kind, period in periods.items())
    _, records = run(engine, path, alarms=alarms)

    expected, counts = [], dict.fromkeys(EXACT, 0)
    for step in steps:
        for kind in step.kinds:
            counts[kind] += 1
        if any(counts[kind] % periods[kind] == 0 for kind in step.kinds):
            expected.append((step.ip, list(counts.values())))
    assert [(one.head.ip, one.counts()[: len(EXACT)]) for one in records] == expected


@pytest.mark.parametrize(
    ("wanted", "kinds"),
    [(Kind.TAKEN, BranchKind), (Kind.CALLS, [BranchKind.CALL, BranchKind.IND_CALL])],
)
def test_branch_stacks(engine, case, wanted, kinds):
    path, steps = case
    alarms = (Alarm(Kind.INSTRUCTIONS, 50, 50),)
    _, records = run(engine, path, alarms=alarms, branch_filter=bit_set(kinds))

    assert len(records) == len(steps) // 50
    for record in records:
        so_far = steps[: record.count(Kind.INSTRUCTIONS)]
        taken = [(step.ip, step.next_ip) for step in reversed(so_far) if wanted in step.kinds]
        assert [branch[:2] for branch in record.branches(record.head)] == taken[:MOST_BRANCHES]


def test_stopping_changes_no_modelled_count(engine, case):
    path, _ = case
    alarms = [(), (Alarm(Kind.L1_MISSES, 2, 2),), (Alarm(Kind.INSTRUCTIONS, 7, 7),)]
    plain, *stopped = (run(engine, path, counted=bit_set(Kind), alarms=one)[0] for one in alarms)
    assert stopped == [plain, plain]


@pytest.mark.parametrize(
    "alarms", [(), (Alarm(Kind.BRANCH_MISSES, 5, 5),)], ids=["tallied", "one at a time"]
)
def test_the_predictor_is_gshare_with_a_table_of_targets(engine, case, alarms):
    path, steps = case
    history, counters, targets = 0, defaultdict(int), {}
    conditional = indirect = 0
    for step in steps:
        if Kind.CONDITIONAL in step.kinds:
            taken, index = Kind.TAKEN in step.kinds, (step.ip ^ history << 6) % 16384
            conditional += (counters[index] >= 2) != taken
            counters[index] = min(counters[index] + 1, 3) if taken else max(counters[index] - 1, 0)
            history = (history << 1 | taken) % 256
        elif Kind.INDIRECT in step.kinds:
            indirect += targets.get(step.ip % 512) != step.next_ip
            targets[step.ip % 512] = step.next_ip

    counts, _ = run(engine, path, counted=bit_set(Kind), alarms=alarms)
    assert counts[Kind.CONDITIONAL_MISSES] == conditional
    assert counts[Kind.BRANCH_MISSES] == conditional + indirect


@pytest.mark.parametrize(
    "alarms", [(), (Alarm(Kind.INSTRUCTIONS, 997, 997),), (Alarm(Kind.L1_MISSES, 97, 97),)]
)
@pytest.mark.parametrize(("set_count", "ways"), [(64, 8), (64, 3), (32768, 1)])
def test_the_first_level_replaces_the_least_recently_used_line(
    engine, program, monkeypatch, alarms, set_count, ways
):
    monkeypatch.setattr(SMALL_PROCESSOR.l1, "sets", set_count)
    monkeypatch.setattr(SMALL_PROCESSOR.l1, "ways", ways)
    state, misses, sets = 1, 0, defaultdict(list)
    for _ in range(20_000):
        state = (state * 1103515245 + 12345) % 2**32
        line = (state >> 10 & 0x3030C0) // 64
        lines = sets[line % set_count]
        misses += line not in lines
        lines[:] = [line, *(other for other in lines if other != line)][:ways]

    counts, _ = run(engine, program("scatter.S"), counted=bit_set(Kind), alarms=alarms)
    assert (counts[Kind.L1_MISSES], counts[Kind.LL_MISSES]) == (misses, 4 * 16)


@pytest.mark.parametrize("alarms", [(), (Alarm(Kind.L1_MISSES, 97, 97),)])
def test_a_lane_that_is_masked_off_touches_no_line(engine, program, alarms):
    counts, _ = run(engine, program("masked.S"), counted=bit_set(Kind), alarms=alarms)
    assert (counts[Kind.L1_LOAD_MISSES], counts[Kind.L1_STORE_MISSES]) == (1, 1)


def test_a_limit_of_cycles_stops_at_the_first_instruction_to_reach_it(engine, case):
    """Quick blocks that look again after each miss, against careful ones throughout."""
    path, steps = case
    models = bit_set([Kind.CYCLES])
    skipped = max(0, len(steps) - FITTING)
    _, each = run(engine, path, counted=models, alarms=(Alarm(Kind.INSTRUCTIONS, skipped + 1, 1),))
    start = each[0].count(Kind.CYCLES) + 1
    _, some = run(engine, path, counted=models, alarms=(Alarm(Kind.CYCLES, start, 41),))

    limits = range(start, each[-1].count(Kind.CYCLES) + 1, 41)
    expected = {next(one for one in each if one.count(Kind.CYCLES) >= at): None for at in limits}
    # A rep that misses can stop between its rounds, where it does not count as done yet.
    assert list(dict.fromkeys((one.head.ip, _done(one)) for one in some)) == [
        (one.head.ip, _done(one)) for one in expected
    ]


def _done(record):
    head = record.head
    return record.count(Kind.INSTRUCTIONS) + (head.ip == head.registers[IP])


def test_long_string_instructions_do_and_count_the_same_with_the_short_cut(engine, program):
    """With the caches modelled, the engine goes through every round."""
    path = program("repeats.c", "-static")
    (short, short_slot), (long, long_slot) = (
        run_alone(engine, [path], Request(bit_set(kinds))) for kinds in (EXACT, Kind)
    )
    assert short.stdout == long.stdout == subprocess.check_output(path)
    assert short_slot.published()[0][: len(EXACT)] == long_slot.published()[0][: len(EXACT)]


def test_every_fault_happens_and_what_ran_before_it_is_counted(engine, program):
    def counts(*alarms, kinds=Kind):
        request = Request(bit_set(kinds), alarms=alarms)
        done, slot = run_alone(engine, [program("faults.S")], request)
        assert done.returncode == -signal.SIGSEGV
        return slot.published()[0]

    quick = counts()
    assert (quick[Kind.INSTRUCTIONS], quick[Kind.LOADS]) == (249, 91)
    assert quick[Kind.L1_LOAD_MISSES] >= 11
    # With no model to feed, VEX is freer to move a load.
    assert counts(kinds=EXACT)[: len(EXACT)] == quick[: len(EXACT)]
    for kind, period in [(Kind.INSTRUCTIONS, 1), (Kind.INSTRUCTIONS, 7), (Kind.L1_MISSES, 1000)]:
        assert counts(Alarm(kind, period, period)) == quick


PRIVILEGED = ["hlt", "cli", "sti", "rdmsr", "wrmsr", "wbinvd", "mov %cr0,%rax", "insb", "in $0,%al"]
# VEX may leave the block before these touch memory.
WITH_A_SIDE_EXIT = ["movaps (%rdx),%xmm0", "rep stosb", "repe cmpsb", "lock cmpxchg16b (%rdx)"]


@pytest.mark.parametrize("instruction", ["ud2", *PRIVILEGED, *WITH_A_SIDE_EXIT])
def test_a_fatal_instruction_raises_what_it_does_natively(engine, program, instruction):
    path = program("fatal.S", f"-DINSTRUCTION={instruction}")
    done, slot = run_alone(engine, [path], Request(bit_set(Kind)))
    counts, _ = slot.published()
    assert done.returncode == subprocess.run([path]).returncode < 0
    assert (counts[Kind.INSTRUCTIONS], counts[Kind.LOADS], counts[Kind.L1_MISSES]) == (1, 1, 1)

"""PMCs, PMDs, and what they count."""

import errno

import pytest

from tests.perfmon.support import CYCLES, INSTRUCTIONS, SYSTEM_WIDE, create
from tests.support.machine import MS, fails_with, key_values


@pytest.fixture
def context(ia64):
    enabled = create(ia64, 100)
    enabled.ctl("enable")
    return enabled


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("pmc", "4 0x1208"),
        ("pmd", "4 0"),
        *(("ctl", command) for command in ("read 4", "stop", "start", "disable", "restart")),
    ],
)
def test_commands_need_an_enabled_context(ia64, file, line):
    with fails_with(errno.EINVAL, "not enabled"):
        create(ia64, 100).write(file, line)


@pytest.mark.parametrize(
    ("file", "line", "reason"),
    [
        ("pmc", "0 0", "overflow status"),
        ("pmc", "3 0", "overflow status"),
        ("pmc", "16 0", "not implemented"),
        ("pmc", "4 0x1248", "bit 6"),
        ("pmc", "4 0x1208 notify", "no task to notify"),
        ("pmc", "4 0x1208 reset=0x40000", "PMD18"),
        ("pmd", "18 0", "not implemented"),
        ("ctl", "read 5", "not in use"),
    ],
)
def test_a_bad_element_is_flagged(context, file, line, reason):
    with fails_with(errno.EINVAL, reason) as caught:
        context.write(file, line)

    assert "0x40000000" in str(caught.value)


def test_a_system_wide_counter_must_be_a_privileged_monitor(ia64):
    with fails_with(errno.EINVAL, "bit 6"):
        create(ia64, 100, "flags=system_wide cpus=0").start([f"4 {CYCLES}"])


def test_the_kernel_forces_the_interrupt_bit_and_pmc4s_enable_bit(context):
    context.write("pmc", "4 0x1208", "5 0x808", "8 0x1")

    stored = [line.split()[1] for line in context.text("pmc").splitlines()]
    assert stored == ["0x801228", "0x828", "0x1"]


def test_a_batch_keeps_what_came_before_its_bad_element(context):
    with fails_with(errno.EINVAL):
        context.write("pmd", "4 1", "18 2", "5 3")

    assert context.pmds == {4: 1}


def test_writing_a_pmc_makes_its_pmd_readable(context):
    context.write("pmc", f"6 {CYCLES}")
    context.write("pmd", "17 0xffffffffffffffff")
    context.ctl("read 6 17")

    assert context.text("read") == "6 0\n17 -1\n"


def test_stop_and_start_keep_the_values(ia64, context):
    context.write("pmc", f"4 {CYCLES}", f"5 {INSTRUCTIONS}")
    for command in ("stop", "start", "stop", "start", "disable"):
        context.ctl(command)
        ia64.advance(1000)

    assert context.pmds == {4: 2000, 5: 4000}


def test_enable_resets_the_registers_and_leaves_counting_stopped(context):
    context.sample(1000).ctl("enable")

    assert (context.text("pmc"), context.pmds, context.status["started"]) == ("", {}, 0)


def test_privilege_levels_divide_the_count(ia64):
    ia64.write("tasks/100/modes", "kernel=0.25")
    context = create(ia64, 100).start(["4 0x1208", "5 0x1201", "6 0x1209", "7 0x1200"])
    ia64.advance(1000)

    assert context.pmds == {4: 750, 5: 250, 6: 1000, 7: 0}


def test_a_counter_is_64_bits_wide(ia64):
    context = create(ia64, 100).start([f"4 {CYCLES}"], [f"4 {2**47 - 1}"])
    ia64.advance(10)

    assert context.pmds == {4: 2**47 + 9}


def test_a_new_rate_applies_from_when_it_is_set(ia64):
    context = create(ia64, 100).start([f"4 {CYCLES}"])
    ia64.advance(1000)
    ia64.write("tasks/100/rates", "cycles 3e9")
    ia64.advance(1000)

    assert context.pmds == {4: 4000}


def test_a_task_counts_for_exactly_the_time_that_it_runs(ia64):
    context = create(ia64, 100).start([f"4 {CYCLES}"])
    for path, value, then in [
        ("tasks/200/cpu", 0, "9ms"),
        ("tasks/200/ctl/fork", 201, "1h"),
        ("tasks/100/ctl/sleep", "7ms", "1001ms"),
        ("tasks/100/cpu", 3, "5ms"),
        ("sys/devices/system/cpu/cpu3/online", 0, "3ms"),
        ("tasks/100/ctl/exit", 1, "1s"),
    ]:
        ia64.write(path, value)
        ia64.advance(then)

        assert context.pmds[4] == key_values(ia64.text("tasks/100/status"))["runtime"]


def test_a_system_wide_context_counts_every_task_on_its_cpus(ia64):
    ia64.spawn(300, cpu=1, rates={"cycles": 3e9})
    ia64.spawn(400, cpu=2)
    context = create(ia64, 100, "flags=system_wide cpus=0,1,3")
    context.start([f"4 {CYCLES | SYSTEM_WIDE}"])
    ia64.advance("8ms")

    assert context.pmds == {4: (8 + 4 + 3 * 4) * MS}

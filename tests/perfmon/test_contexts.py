"""Creation, reservation, inheritance, and who may command whom."""

import errno

import pytest

from tests.perfmon.support import CYCLES, Context, create, sessions
from tests.support.machine import fails_with


def test_only_ia64_has_perfmon_and_it_has_no_perf_event(ia64, box):
    assert "perfmon" not in box.listdir("")
    with fails_with(errno.ENOSYS):
        ia64.open("cycles pid=100")


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ("notify=1", "init"),
        ("flags=0x3", "exclude each other"),
        ("flags=0xc cpus=0 notify=200", "cannot block"),
        ("flags=0x9 cpus=0", "cannot be inherited"),
        ("flags=0x8", "needs cpus"),
        ("cpus=1", "needs flags"),
        ("flags=0x8 cpus=3", "offline"),
        ("flags=0x8 cpus=4", "no CPU 4"),
        ("flags=0x8 cpus=2 allowed=0-1", "not allowed"),
        ("flags=0x4", "needs notify"),
        ("flags=0x10", "unknown"),
        ("pmds=0x40000", "PMD18"),
        ("pmds=4,5", "mask"),
        ("notify=999", "no task 999"),
        ("entrys=3", "did you mean 'entries'"),
    ],
)
def test_an_invalid_request_leaves_nothing(ia64, request_, reason):
    ia64.set_online(3, False)

    with fails_with(errno.EINVAL, reason):
        create(ia64, 100, request_)

    assert sessions(ia64) == {"per_task": 0, "system_wide": 0}


def test_a_second_context_is_busy_before_its_flags_are_looked_at(ia64):
    create(ia64, 100)

    with fails_with(errno.EBUSY, "already has a context"):
        create(ia64, 100, "flags=0x3")


def test_a_context_cannot_be_made_for_another_task(ia64):
    ia64.write("tasks/100/ctl/sleep", 1)

    with fails_with(errno.EINVAL, "another task"):
        create(ia64, 100, "caller=200")


def test_the_notified_task_must_be_one_that_the_caller_may_signal(ia64):
    ia64.spawn(300, uid=1000)

    with fails_with(errno.EPERM, "may not signal"):
        create(ia64, 300, "notify=100")
    assert sessions(ia64)["per_task"] == 0


def test_reservation_comes_after_the_flags_and_before_the_notified_task(ia64):
    create(ia64, 200, "flags=system_wide cpus=1")

    with fails_with(errno.EINVAL):
        create(ia64, 100, "notify=1")
    with fails_with(errno.EBUSY, "system-wide session on CPU 1"):
        create(ia64, 100, "notify=999")


def test_a_per_task_session_excludes_system_wide_ones_until_it_is_released(ia64):
    context = create(ia64, 100)
    with fails_with(errno.EBUSY, "per-task"):
        create(ia64, 200, "flags=system_wide cpus=1")

    context.ctl("destroy")
    create(ia64, 200, "flags=system_wide cpus=1")

    assert sessions(ia64) == {"per_task": 0, "system_wide": 1, "cpu1": 200}


def test_a_conflict_midway_clears_only_its_own_claims(ia64):
    create(ia64, 100, "flags=system_wide cpus=0,2")

    with fails_with(errno.EBUSY, "CPU 2"):
        create(ia64, 200, "flags=system_wide cpus=0b0110")

    assert sessions(ia64) == {"per_task": 0, "system_wide": 2, "cpu0": 100, "cpu2": 100}


def test_a_zombie_keeps_its_session_until_it_is_reaped(ia64):
    create(ia64, 100)
    ia64.write("tasks/100/ctl/exit", 1)
    assert sessions(ia64)["per_task"] == 1

    ia64.rmdir("tasks/100")
    assert (sessions(ia64)["per_task"], ia64.listdir("perfmon/contexts")) == (0, [])


def test_a_system_wide_creator_is_pinned_until_release(ia64):
    context = create(ia64, 100, "flags=system_wide cpus=2")
    assert ia64.text("tasks/100/cpu") == "2\n"
    with fails_with(errno.EINVAL, "pinned"):
        ia64.write("tasks/100/cpu", 0)

    context.ctl("destroy")
    ia64.write("tasks/100/cpu", 0)


@pytest.mark.parametrize(
    ("flags", "heirs"),
    [("0", ["100"]), ("inherit_once", ["100", "101"]), ("inherit_all", ["100", "101", "102"])],
)
def test_inheritance_goes_as_far_as_the_flags_say(ia64, flags, heirs):
    create(ia64, 100, f"flags={flags}").fork(101).fork(102)

    assert ia64.listdir("perfmon/contexts") == heirs
    assert sessions(ia64)["per_task"] == len(heirs)


def test_an_heir_counts_on_from_the_values_last_loaded(ia64):
    parent = create(ia64, 100, "flags=inherit_all").start([f"4 {CYCLES}"], ["4 7"])
    ia64.advance(1000)
    child = parent.fork(101, options="cpu=2")
    ia64.advance(500)

    assert (parent.pmds, child.pmds) == ({4: 1507}, {4: 507})


@pytest.fixture
def family(ia64):
    """100 made the context, and 101 inherited it. 300 is an ordinary user's, and 400 has none."""
    create(ia64, 100, "flags=inherit_all").start([f"4 {CYCLES}"]).fork(101, options="cpu=2")
    ia64.spawn(300, uid=1000)
    ia64.spawn(400, sleeping=True)
    return ia64


@pytest.mark.parametrize(
    ("command", "code", "reason"),
    [
        ("read 4 pid=1 caller=100", errno.EPERM, "lowest is 2"),
        ("read 4 pid=999 caller=100", errno.ESRCH, "no task 999"),
        ("read 4 pid=101 caller=300", errno.EPERM, "may not signal"),
        ("read 4 pid=101 caller=100", errno.EBUSY, "neither stopped nor a zombie"),
        ("read 4 pid=400 caller=100", errno.EINVAL, "no context"),
        ("restart pid=101 caller=200", errno.EPERM, "created by task 100"),
        ("strat pid=100", errno.EINVAL, "did you mean 'start'"),
        ("start", errno.EINVAL, "needs pid="),
    ],
)
def test_a_command_checks_its_target(family, command, code, reason):
    with fails_with(code, reason):
        family.write("perfmon/ctl", command)


@pytest.mark.parametrize("how", ["sleep", "exit"])
def test_the_creator_reads_a_stopped_or_dead_heir(family, how):
    family.advance(1000)
    family.write(f"tasks/101/ctl/{how}", 1)
    family.advance(1000)
    child = Context(family, 101)

    child.ctl("read 4 caller=100")

    assert child.text("read") == "4 1000\n"


@pytest.mark.parametrize("command", ["start", "stop", "enable", "disable", "destroy"])
def test_other_commands_cannot_be_aimed_at_another_task(family, command):
    family.write("tasks/101/ctl/sleep", 1)

    with fails_with(errno.EINVAL, "only read and restart"):
        Context(family, 101).ctl(f"{command} caller=100")


def test_an_heir_commands_its_context_only_while_that_is_unprotected(family):
    Context(family, 101).ctl("stop")
    parent = Context(family, 100)
    parent.ctl("protect", "stop")

    with fails_with(errno.EPERM, "protected"):
        parent.fork(102).ctl("start")

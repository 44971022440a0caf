"""Capabilities, and not the uid, decide what a caller may do. perf_event_paranoid is 2."""

import errno

import pytest

from perffs.abi import constants as c
from tests.kernel.programs import Program
from tests.support.machine import fails_with

USER, STRANGER = 200, 300
KERNEL_BRANCHES = c.BRANCH_BITS["kernel"] | c.BRANCH_BITS["any"]
GUARDED = {
    "a CPU": {"pid": -1, "cpu": 0, "exclude_kernel": 1},
    "the kernel": {},
    "namespaces": {"namespaces": 1, "exclude_kernel": 1},
    "physical addresses": {"sample_type": c.SAMPLE_PHYS_ADDR, "exclude_kernel": 1},
    "another user's task": {"pid": STRANGER, "exclude_kernel": 1},
}


@pytest.fixture
def caller(box):
    box.spawn(USER, uid=1000, threads=[USER + 1])
    box.spawn(STRANGER, uid=2000)
    return lambda *capabilities, uid=1000: Program(box, USER, uid, capabilities)


@pytest.mark.parametrize("arguments", GUARDED.values(), ids=GUARDED)
def test_perfmon_or_sys_admin_lifts_the_limits_and_being_root_does_not(caller, arguments):
    assert caller("PERFMON").open(**arguments) == caller("SYS_ADMIN").open(**arguments) == 3
    with fails_with(errno.EACCES):
        caller("IPC_LOCK", "KILL", uid=0).open(**arguments)


def test_level_3_needs_sys_admin(box, caller):
    box.sysctl("perf_event_paranoid", 3)

    assert caller("SYS_ADMIN").open() == 3
    with fails_with(errno.EACCES):
        caller("PERFMON").open(exclude_kernel=1)


@pytest.mark.parametrize(
    "arguments",
    [{"branch_sample_type": KERNEL_BRANCHES}, {"branch_sample_type": c.BRANCH_BITS["any"]}],
    ids=["asked for", "implied, since the hypervisor is not excluded"],
)
def test_branches_outside_user_mode(caller, arguments):
    with fails_with(errno.EACCES, "branches of the kernel"):
        caller().open(sample_type=c.SAMPLE_BRANCH_STACK, exclude_kernel=1, **arguments)


def test_only_ipc_lock_lifts_the_limit_on_locked_memory(caller):
    allowed, refused = caller("IPC_LOCK"), caller("PERFMON", "SYS_ADMIN", uid=0)

    with fails_with(errno.EPERM):
        refused.mmap(refused.open(), 16384)
    assert len(allowed.mmap(allowed.open(exclude_kernel=1), 16384)) == 16385 * 4096


def test_a_task_that_is_not_dumpable_is_open_only_to_its_own_process(box, caller, monkeypatch):
    box.spawn(400, uid=1000)
    monkeypatch.setattr(Program, "finds_dumpable", lambda self, task: False)

    with fails_with(errno.EACCES, "not dumpable"):
        caller().open(pid=400, exclude_kernel=1)
    assert caller().open(pid=USER + 1, exclude_kernel=1) == 3
    assert caller("SYS_PTRACE").open(pid=400, exclude_kernel=1) == 3

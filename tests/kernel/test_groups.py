"""Groups whose members differ: in their cgroup, in their PMU, or from their inherited copies."""

import errno

import pytest

from tests.support.machine import MS, fails_with


def test_a_plain_sibling_counts_with_its_cgroup_leader(box):
    box.spawn(200, cpu=0, cgroup="/web")  # it takes turns with task 100
    leader = box.open("cycles cpu=0 cgroup=/web")
    sibling = box.open(f"cycles cpu=0 group={leader}")

    box.advance(800 * MS)

    assert leader.count() == (400 * MS,) * 3
    assert sibling.count() == (400 * MS, 800 * MS, 400 * MS)  # its times are the CPU's
    assert sibling.truth == 400 * MS


def test_enabling_a_plain_sibling_does_not_start_its_leader_outside_the_cgroup(box):
    leader = box.open("cpu-clock cpu=0 cgroup=/web")
    sibling = box.open(f"cpu-clock cpu=0 group={leader}")

    box.advance(MS)

    assert (leader.value, sibling.value) == (0, 0)


@pytest.mark.parametrize("leader", ["cycles cpu=0", "cycles cpu=0 cgroup=/db"])
def test_a_cgroup_sibling_needs_its_leaders_cgroup(box, leader):
    with fails_with(errno.EINVAL, "cgroup must be the same"):
        box.open(f"cycles cpu=0 cgroup=/web group={box.open(leader)}")


@pytest.mark.parametrize(
    ("opened", "request_", "state"), [("disabled", "enable", "OFF"), ("", "disable", "ACTIVE")]
)
def test_a_software_leader_is_as_it_was_opened_once_hardware_joins(box, opened, request_, state):
    leader = box.open(f"task-clock pid=100 {opened}")
    leader.ctl(request_)

    box.open(f"cycles pid=100 group={leader}")

    assert leader.status["state"] == state


def test_a_group_cannot_be_read_while_a_child_has_other_members(box):
    leader, _ = box.group(2, "cycles pid=100 inherit read_format=group")
    box.write("tasks/100/ctl/fork", 101)
    assert len(leader.bytes("read")) == 24

    box.open(f"cycles pid=100 inherit group={leader}")
    with fails_with(errno.ECHILD):
        leader.bytes("read")

    box.write("tasks/101/ctl/exit", 1)
    assert len(leader.bytes("read")) == 32


def test_closing_a_sibling_changes_the_inherited_groups_alike(box):
    leader, sibling = box.group(2, "cycles pid=100 inherit read_format=group")
    box.write("tasks/100/ctl/fork", 101)

    sibling.close()

    assert len(leader.bytes("read")) == 16


@pytest.mark.parametrize(("pinned", "state"), [("pinned", "ACTIVE"), ("", "INACTIVE")])
def test_a_task_with_a_pinned_group_redoes_the_cpus_passes_on_every_pmu(box, pinned, state):
    box.spawn(200, cpu=0, sleeping=True)
    box.open(f"task-clock pid=200 {pinned}")
    first, *_, waiting = [box.open("cycles cpu=0") for _ in range(5)]
    first.close()  # its counter stays free until the next pass

    box.write("tasks/100/ctl/sleep", 1)
    box.write("tasks/200/ctl/wake", 1)

    assert waiting.status["state"] == state


def test_the_newest_listener_hears_first(box):
    older = box.open("dummy pid=100 comm sample_id_all sample_type=id")
    newer = box.open(f"dummy pid=100 comm sample_id_all sample_type=id output={older}")

    box.write("tasks/100/comm", "renamed")

    assert [record["sample_id"]["id"] for record in older.records()] == [newer.id, older.id]


def test_the_depth_of_callchains_is_fixed_while_an_event_samples_them(box):
    event = box.open("cycles pid=100 sample_period=1e6 sample_type=callchain")

    with fails_with(errno.EBUSY):
        box.sysctl("perf_event_max_stack", 10)
    event.close()
    box.sysctl("perf_event_max_stack", 10)

    assert box.text("proc/sys/kernel/perf_event_max_stack") == "10\n"

"""Reports of programs that are no processes, so that every number is exact."""

import errno
import json

import pytest

from perffs.abi import constants as c
from perffs.errors import PerfError
from perffs.report.text import last_line
from tests.report.tool import Tool
from tests.support.machine import MS

TIMES = c.FORMAT_TOTAL_TIME_ENABLED | c.FORMAT_TOTAL_TIME_RUNNING
BRANCHES = 4
P_CORE, E_CORE = 0, 20


@pytest.fixture
def tool(boot):
    return Tool(boot())


def test_each_event_has_its_reading_its_truth_and_why(tool):
    fds = [tool.open(exclude_kernel=1, read_format=TIMES) for _ in range(8)]
    tool.box.advance("32ms")
    tool.read(*fds)
    tool.box.advance("5ms")
    for fd in fds:
        tool.close(fd)

    report = tool.report()

    assert len(report.events) == 8
    for event in report.events:
        assert (event.event, event.pid, event.cpu, event.reads) == ("cycles:u", 100, -1, 1)
        assert (event.value, event.truth, event.share) == (16 * MS, 32 * MS, 0.5)
        assert event.why == "shares 4 counters with 7 other groups"
    assert report.findings == ()


@pytest.mark.parametrize("read_format", [0, c.FORMAT_TOTAL_TIME_ENABLED, c.FORMAT_GROUP])
def test_a_multiplexed_read_without_both_times_is_unscaled(tool, read_format):
    fds = [tool.open(read_format=read_format) for _ in range(8)]
    tool.box.advance("32ms")

    tool.read(*fds)

    (finding,) = tool.report().findings
    assert (finding.kind, finding.level, finding.event) == ("unscaled", "error", "cycles")
    assert "16,000,000, when the true count was 32,000,000, having run 50.0%" in finding.text
    assert "and 7 more events" in finding.text
    assert "unscaled: cycles" in last_line(tool.report(), written=False)


def test_no_read_no_finding_and_a_look_through_the_tree_is_no_read(tool):
    fds = [tool.open() for _ in range(8)]
    tool.box.advance("32ms")

    tool.files[fds[0]].read_value()
    tool.files[fds[0]].read()

    assert tool.findings() == []
    assert tool.report().events[0].value == 16 * MS


def test_a_later_reset_does_not_hide_a_bad_read(tool):
    fds = [tool.open() for _ in range(8)]
    tool.box.advance("32ms")
    tool.read(fds[0])

    tool.ioctl(fds[0], c.IOC_RESET)
    tool.read(fds[0])

    assert tool.findings() == [("unscaled", "error", "cycles")]


def test_reading_an_event_that_is_not_enabled_yet_is_no_fault(tool):
    fd = tool.open(disabled=1)
    tool.box.advance("1ms")

    tool.read(fd)

    assert (tool.findings(), tool.report().events[0].why) == ([], "it was never enabled")


@pytest.mark.parametrize(("times", "level"), [(0, "error"), (TIMES, "note")])
def test_a_group_that_the_watchdog_keeps_out_never_ran(boot, times, level):
    tool = Tool(boot(watchdog=True))
    leader = tool.open(config=BRANCHES, disabled=1, read_format=c.FORMAT_GROUP | times)
    for _ in range(3):
        tool.open(config=BRANCHES, group_fd=leader)  # the leader's read_format is what counts
    tool.ioctl(leader, c.IOC_ENABLE)
    tool.box.advance("10ms")

    tool.read(leader)

    assert tool.findings() == [("never-ran", level, "branches")]
    why = "its group of 4 cannot fit, with 1 of the 4 counters held by nmi_watchdog"
    assert {event.why for event in tool.report().events} == {why}


def test_a_pinned_event_that_lost_its_place_is_a_note(boot):
    tool = Tool(boot(set=["rivals=pinned"]))
    fd = tool.open(pinned=1)
    tool.box.advance("1ms")

    assert tool.read(fd) == [b""]
    assert tool.findings() == [("pinned-error", "note", "cycles")]
    assert "4 of the 4 counters held by rival" in tool.report().events[0].why


def test_a_child_that_was_multiplexed_and_has_exited_still_counts(tool):
    fd = tool.open(inherit=1)
    tool.box.write("tasks/100/ctl/fork", "pid=101 cpu=1")
    tool.box.write("rivals", "pinned cpu=1")
    tool.box.advance("1ms")
    tool.box.rmdir("tasks/101")

    tool.read(fd)

    (event,) = tool.report().events
    assert (event.value, event.truth) == (MS, 2 * MS)
    assert event.why == "its group of 1 cannot fit, with 4 of the 4 counters held by rival"
    assert tool.findings() == [("unscaled", "error", "cycles")]


def on_both_core_types(tool, *fds):
    tool.box.advance("3ms")
    tool.box.write("tasks/100/cpu", E_CORE)
    tool.box.advance("7ms")
    tool.box.write("tasks/100/cpu", P_CORE)
    tool.read(*fds)


@pytest.mark.parametrize(("times", "level"), [(0, "error"), (TIMES, "note")])
def test_an_event_on_one_core_type_misses_the_other(boot, times, level):
    tool = Tool(boot(machine="intel-hybrid"), P_CORE)

    on_both_core_types(tool, tool.open(read_format=times))

    assert tool.findings() == [("one-core-type", level, "cycles")]
    assert tool.report().events[0].why == "its task ran on CPU 20, which cpu_core does not cover"


def test_one_event_for_each_core_type_may_be_added_up_without_the_times(boot):
    tool = Tool(boot(machine="intel-hybrid"), P_CORE)
    fds = [tool.open(config=tool.type_of(pmu) << 32) for pmu in ("cpu_core", "cpu_atom")]

    on_both_core_types(tool, *fds)

    counts = {event.event: event.value for event in tool.report().events}
    assert counts == {"cpu_core/cycles/": 3 * MS, "cpu_atom/cycles/": 7 * MS}
    assert tool.findings() == []


def test_an_event_that_was_only_tried_covers_no_core_type(boot):
    tool = Tool(boot(machine="intel-hybrid"), P_CORE)
    tool.close(tool.open(config=tool.type_of("cpu_atom") << 32, disabled=1))

    on_both_core_types(tool, tool.open())

    assert tool.findings() == [("one-core-type", "error", "cycles")]


def test_another_pmus_event_does_not_cover_for_a_raw_one(boot):
    tool = Tool(boot(machine="intel-hybrid"), P_CORE)
    tool.open(type=tool.type_of("msr"))

    on_both_core_types(tool, tool.open(type=c.TYPE_RAW, config=0x1234))

    assert [kind for kind, _, _ in tool.findings()] == ["one-core-type"]


def test_passing_through_another_core_type_while_disabled_is_no_fault(boot):
    tool = Tool(boot(machine="intel-hybrid"), E_CORE)
    fd = tool.open(disabled=1)
    tool.box.advance("1ms")
    tool.box.write("tasks/100/cpu", P_CORE)
    tool.ioctl(fd, c.IOC_ENABLE)
    tool.box.advance("1ms")

    tool.read(fd)

    assert (tool.findings(), tool.report().events[0].why) == ([], None)


@pytest.mark.parametrize(
    ("cpus", "found"), [((0, 1), []), ((1,), [("never-ran", "error", "cycles")])]
)
def test_events_that_are_bound_to_cpus_must_cover_the_task_between_them(tool, cpus, found):
    fds = [tool.open(cpu=cpu) for cpu in cpus]
    tool.box.advance("1ms")

    tool.read(*fds)

    assert tool.findings() == found


def test_sampling_gives_only_notes(boot):
    tool = Tool(boot(set=["proc/sys/kernel/perf_event_max_sample_rate=50000"]))
    fd = tool.open(sample_period=10_000, sample_type=c.SAMPLE_IP)
    elsewhere = tool.open(sample_period=10_000, cpu=3)
    tool.mmap(fd, 1)
    tool.box.advance("8ms")
    tool.read(fd, elsewhere)
    tool.close(fd)

    event = tool.report().events[0]

    assert tool.findings() == [(kind, "note", "cycles") for kind in ("lost", "unread", "throttled")]
    assert event.samples == (4095 - 2 * 32) // 16  # beside a THROTTLE and an UNTHROTTLE
    assert event.samples + event.lost == 2 * 200 + 2  # two ticks' worth, and two more of those
    amounts = dict.fromkeys(("samples", "lost", "throttled"), 0)
    for mark in tool.recorder.picture().marks:
        amounts[mark.kind] += mark.amount
    assert amounts == {"samples": event.samples, "lost": event.lost, "throttled": 2}


def test_refusals_are_counted_and_an_option_that_would_help_is_named(tool):
    for _ in range(2):
        tool.recorder.refused(PerfError(errno.ENOENT, "no such event"))
    assert last_line(tool.report(), written=False) is None
    tool.recorder.refused(PerfError(errno.EACCES, "off", option="--host-events"))

    assert "ENOENT: no such event (2 times)" in str(tool.report())
    assert "--host-events" in last_line(tool.report(), written=False)


def test_an_event_that_is_not_generic_goes_by_its_alias(boot):
    tool = Tool(boot(machine="intel-skylake"))
    tool.open(pid=-1, cpu=0, type=tool.type_of("power"), config=2)
    tool.open(type=c.TYPE_RAW, config=0x1234, exclude_kernel=1)

    names = [event.event for event in tool.report().events]

    assert names == ["power/energy-pkg/", "cpu/config=0x1234/u"]


def test_the_timeline_names_a_programs_events(tool):
    tool.ioctl(tool.open(config=BRANCHES, exclude_user=1, disabled=1), c.IOC_ENABLE)
    tool.box.advance("1ms")

    spans = [
        one for one in json.loads(tool.box.text("timeline.json"))["traceEvents"] if "dur" in one
    ]

    assert [(one["name"], one["cat"]) for one in spans] == [("branches:k @100.1", "branches:k")]

"""Both sides of each feature: the last release without it, and the first with it."""

import select
import struct
from errno import E2BIG, EACCES, EINVAL, ENODEV, ENOENT, ENOTTY, EOPNOTSUPP, EPERM

import pytest

from perffs.abi import constants as c
from perffs.abi.releases import FEATURES, RELEASES
from tests.kernel.programs import DATA, Program
from tests.machines.support import OPENS, fill_group, group_outcome, outcome
from tests.support.commands import REPO
from tests.support.machine import fails_with

USER = "cycles:u uid=1000"
SAMPLING = "sample_period=1000000"


@pytest.fixture
def release(boot):
    def start(kernel, **options):
        box = boot(kernel=kernel, cpus=2, **options)
        box.spawn(100, cpu=0, uid=1000)
        return box

    return start


@pytest.mark.parametrize(
    ("machine", "request_", "before", "then", "after", "now"),
    [
        ("generic", "cycles comm_exec", "3.10", EINVAL, "4.18", OPENS),
        ("generic", "cycles sample_type=identifier", "3.10", EINVAL, "4.18", OPENS),
        ("generic", "cycles sample_max_stack=4", "3.10", E2BIG, "4.18", OPENS),
        ("generic", "dummy", "3.10", ENOENT, "4.18", OPENS),
        ("generic", "cycles inherit read_format=group", "3.10", EINVAL, "4.18", OPENS),
        ("generic", "cycles uid=1000", "3.10", OPENS, "4.18", EACCES),
        ("generic", "cycles ksymbol", "4.18", EINVAL, "5.4", OPENS),
        ("generic", "cycles config=0x400000000", "5.10", EINVAL, "5.15", OPENS),
        ("generic", "L1-dcache-loads config=0x400000000", "5.10", OPENS, "5.15", OPENS),
        ("power9", "cycles config=0x400000000", "5.10", EOPNOTSUPP, "5.15", OPENS),
        ("vm-no-pmu", "cycles config=0x400000000", "5.10", ENOENT, "5.15", ENOENT),
        ("generic", "cycles inherit sample_type=read,tid", "6.6", EINVAL, "6.12", OPENS),
        ("generic", f"{USER} sample_type=callchain", "6.12", OPENS, "6.12.122", EACCES),
        ("generic", f"{USER} text_poke", "6.18", OPENS, "6.12.122", EACCES),
        ("intel-skylake", "cycles:p", "3.10", OPENS, "4.18", EINVAL),
        ("intel-hybrid", "cycles:ppp sample_freq=99", "6.6", EINVAL, "6.12", OPENS),
        ("intel-hybrid", "cycles:ppp sample_freq=128", "6.6", OPENS, "6.18", OPENS),
        ("arm-neoverse", "cycles exclude_idle", "3.10", EPERM, "4.18", EOPNOTSUPP),
        ("arm-neoverse", "r3 config1=3", "5.15", OPENS, "6.1", EOPNOTSUPP),
        ("arm-biglittle", "armv8_pmuv3_0/cycles/", "6.1", ENOENT, "6.6", OPENS),
        ("arm-neoverse", "armv8_pmuv3_0/cycles/", "6.1", OPENS, "6.6", OPENS),
    ],
)
def test_opening(release, machine, request_, before, then, after, now):
    assert outcome(release(before, machine=machine), f"{request_} pid=100") == then
    assert outcome(release(after, machine=machine), f"{request_} pid=100") == now


@pytest.mark.parametrize(
    ("machine", "request_", "before", "then", "after", "now"),
    [
        ("intel-skylake", "uncore_imc_0/event=4/ exclude_guest", "4.18", OPENS, "5.4", EINVAL),
        ("intel-skylake", "uncore_imc_0/event=4/ exclude_hv", "4.18", EINVAL, "5.4", EINVAL),
        ("amd-zen4", f"amd_l3/event=4/ {SAMPLING}", "5.4", EINVAL, "5.10", EOPNOTSUPP),
    ],
)
def test_opening_an_uncore_event(release, machine, request_, before, then, after, now):
    assert outcome(release(before, machine=machine), f"{request_} cpu=0") == then
    assert outcome(release(after, machine=machine), f"{request_} cpu=0") == now


def test_amds_uncore_once_took_a_group_that_could_never_run(release):
    five = ["amd_umc_0/event=1/"] * 5
    box = release("6.6", machine="amd-zen4")
    leader, *_ = fill_group(box, *five)

    box.advance("20ms")

    assert leader.ms() == (20, 0)
    assert group_outcome(release("6.12.122", machine="amd-zen4"), *five) == EINVAL


def test_the_period_ioctl_once_held_a_frequency_to_the_minimum_period(release):
    request = "cycles:ppp pid=100 sample_freq=1000"
    old, new = (release(name, machine="intel-hybrid").open(request) for name in ("6.6", "6.12"))

    new.ctl("period", 99)

    with fails_with(EINVAL, "frequency, in Linux 6.6, must be at least 128"):
        old.ctl("period", 99)


@pytest.mark.parametrize(
    ("kernel", "size"),
    [("3.10", 96), ("4.18", 112), ("5.4", 112), ("5.10", 120), ("5.15", 128), ("6.6", 136)],
)
def test_a_refused_size_is_rewritten_to_that_of_the_release(release, kernel, size):
    program = Program(release(kernel))

    with fails_with(E2BIG):
        program.open(size=200, tail=b"\1")

    assert program.get("I", 4) == (size,)


@pytest.mark.parametrize("request_", [c.IOC_ID, c.IOC_PAUSE_OUTPUT, c.IOC_MODIFY_ATTRIBUTES])
def test_an_ioctl_from_later_is_unknown(release, request_):
    program = Program(release("3.10"))

    with fails_with(ENOTTY, "Linux 3.10 does not have the ioctl"):
        program.ioctl(program.open(), request_, DATA)


def test_close_on_exec_came_later_than_3_10(release):
    with fails_with(EINVAL):
        Program(release("3.10")).open(flags=c.FLAG_FD_CLOEXEC)


@pytest.mark.parametrize(("kernel", "offset"), [("3.10", 0), ("4.18", 4096)])
def test_the_control_page_says_where_the_data_is(release, kernel, offset):
    program = Program(release(kernel))

    page = program.mmap(program.open(), 1)

    assert struct.unpack_from("Q", page, c.PAGE_DATA_OFFSET) == (offset,)


@pytest.mark.parametrize(("kernel", "revents"), [("3.10", 0), ("4.18", select.POLLHUP)])
def test_poll_once_the_task_has_exited(release, kernel, revents):
    box = release(kernel)
    event = box.open(f"cycles pid=100 {SAMPLING}")

    box.write("tasks/100/ctl/exit", 0)

    assert event.file.poll() == revents


def test_cap_perfmon_came_with_5_8(release):
    with fails_with(EACCES):
        Program(release("5.4"), uid=1000, capabilities={"PERFMON"}).open(pid=-1, cpu=0)
    assert Program(release("5.10"), uid=1000, capabilities={"PERFMON"}).open(pid=-1, cpu=0)


def test_a_stable_update_refuses_an_exited_group_fd_that_is_no_leader(release):
    def open_beside_an_exited_event(box):
        box.spawn(101)
        program = Program(box)
        exited = program.open(pid=101)
        box.write("tasks/101/ctl/exit", 0)
        return program.open(group_fd=exited, flags=c.FLAG_FD_NO_GROUP)

    assert open_beside_an_exited_event(release("6.12"))
    with fails_with(ENODEV):
        open_beside_an_exited_event(release("6.12.122"))


@pytest.mark.parametrize(("kernel", "code"), [("6.1", EINVAL), ("6.12", ENODEV)])
def test_joining_a_leader_whose_task_has_exited(release, kernel, code):
    box = release(kernel)
    leader = box.open(f"cycles pid={box.spawn(101)}")

    box.write("tasks/101/ctl/exit", 0)

    assert outcome(box, f"cycles pid=100 group={leader}") == code


def test_the_period_ioctl_did_not_ask_the_driver_before_5_0(release):
    box = release("4.18", machine="intel-sapphirerapids")
    event = box.open(f"cycles:ppp pid=100 {SAMPLING}")

    event.ctl("period", 100)

    assert event.attr["sample_period"] == 100


@pytest.mark.parametrize(("kernel", "times_ms"), [("3.10", [10, 12, 14]), ("4.18", [9, 11, 13])])
def test_a_new_period_once_waited_for_the_next_overflow(release, kernel, times_ms):
    box = release(kernel)
    event = box.open("task-clock pid=100 sample_period=10000000 sample_type=time")
    box.advance("7ms")

    event.ctl("period", 2_000_000)
    box.advance("7500us")

    assert [sample["time"] / 10**6 for sample in event.records("SAMPLE")] == times_ms


@pytest.mark.parametrize(("kernel", "unthrottles"), [("6.1", 5), ("6.12.122", 0)])
def test_the_tick_of_6_12_leaves_a_sibling_throttled(release, kernel, unthrottles):
    box = release(kernel)
    box.sysctl("perf_event_max_sample_rate", 1000)
    leader = box.open("cycles pid=100 sample_period=200000")
    sibling = box.open(f"cycles pid=100 sample_period=200000 group={leader}")

    box.advance("20ms")

    assert len(leader.records("UNTHROTTLE")) == 5
    assert len(sibling.records("UNTHROTTLE")) == unthrottles


def test_3_10_lacks_the_drivers_that_came_later(release):
    later = {"power", "msr", "cstate_core", "cstate_pkg"}

    def pmus(kernel):
        return set(release(kernel, machine="intel-skylake").listdir("sys/devices"))

    assert later <= pmus("4.18") - pmus("3.10")


def test_3_10_lacks_the_files_that_came_later(release):
    box = release("3.10")

    assert "perf_event_max_stack" not in box.listdir("proc/sys/kernel")
    assert "perf_event_mux_interval_ms" not in box.listdir("sys/devices/cpu")


def test_a_machine_file_adds_and_removes_features(release, tmp_path):
    path = tmp_path / "vendor.toml"
    features = '[features]\n"attr.config3" = true\nattr.namespaces = false\n'
    path.write_text(f'extends = "generic"\n{features}')
    box = release("4.18", machine=path)

    assert outcome(box, "cycles pid=100 config3=1") == OPENS
    assert outcome(box, "cycles pid=100 namespaces") == EINVAL
    # The attr has grown past this field, which is still reserved.
    assert outcome(box, "cycles pid=100 sig_data=1") == EINVAL


def test_the_manual_has_every_release_and_every_feature_with_its_version():
    page = (REPO / "docs/kernels.md").read_text()

    assert [name for name in RELEASES if f"`{name}`" not in page] == []
    for feature, since in FEATURES.items():
        version, name = ".".join(map(str, since)), feature.partition(".")[2]
        assert f"`{feature}` | {version} |" in page or f"`{name}` {version}" in page, feature

"""arm-neoverse, against Linux 6.12's arm_pmu.c and arm_pmuv3.c."""

from errno import EINVAL, ENOENT, EOPNOTSUPP

import pytest

from tests.machines.support import (
    OPENS,
    assert_last_breaks_the_group,
    fill_group,
    outcome,
    sysfs,
    sysfs_files,
)

PMU = "armv8_pmuv3_0"
LONG = f"{PMU}/inst_retired,long/"


@pytest.fixture
def arm(boot):
    box = boot(machine="arm-neoverse")
    box.spawn(100, cpu=0)
    return box


def test_the_one_bit_formats_end_in_two_newlines(arm):
    assert sysfs_files(arm, f"{PMU}/format") == {
        "event": "config:0-15",
        "long": "config1:0\n",
        "rdpmc": "config1:1\n",
        "threshold_count": "config1:2\n",
        "threshold_compare": "config1:3-4",
        "threshold": "config1:5-16",
    }
    assert sysfs_files(arm, f"{PMU}/caps") == dict.fromkeys(
        ("slots", "bus_slots", "bus_width", "threshold_max"), "0x00000000"
    )


def test_the_common_events_have_their_architectural_codes(arm):
    words = """
        l1i_cache_refill 0001 l1d_cache_refill 0003 l1d_cache 0004 l1d_tlb_refill 0005
        inst_retired 0008 exc_taken 0009 br_mis_pred 0010 cpu_cycles 0011 br_pred 0012
        mem_access 0013 l1i_cache 0014 l2d_cache 0016 l2d_cache_refill 0017 bus_access 0019
        inst_spec 001b bus_cycles 001d br_retired 0021 br_mis_pred_retired 0022
        stall_frontend 0023 stall_backend 0024
    """
    pairs = iter(words.split())
    files = sysfs_files(arm, f"{PMU}/events")

    for name, code in zip(pairs, pairs, strict=True):
        assert files[name] == f"event=0x{code}"


@pytest.mark.parametrize(
    ("number", "code"), list(enumerate([0x11, 0x08, 0x04, 0x03, 0x21, 0x10, 0x1D, 0x23, 0x24]))
)
def test_generic_extended_raw_and_named_requests_are_one_event(arm, number, code):
    arm.write("tasks/100/rates", f"{PMU}/event={code}/ 12345")
    spellings = [f"cycles config={number}", f"cycles config={8 << 32 | number}", f"r{code:x}"]
    events = [arm.open(f"{spelling} pid=100") for spelling in spellings]

    arm.advance("1s")

    assert [event.value for event in events] == [12345] * 3


def test_only_advertised_events_are_generic(boot, machine_file):
    box = boot(
        machine=machine_file("""
            [[pmu]]
            name = "armv8_cortex_a53"
            driver = "arm_pmuv3"
            cpus = "0-1"
            format = { event = "config:0-15" }
            events = { pc_write_retired = "event=0x000c" }
        """),
        rate=["r0c=77"],
    )
    box.spawn(100, cpu=0)
    branches = box.open("branches cpu=0")

    box.advance("1s")

    assert branches.value == 77
    assert outcome(box, "instructions cpu=0") == ENOENT
    assert outcome(box, "branches cpu=2") == ENOENT


def test_cycles_prefers_the_cycle_counter(arm):
    assert [e.status["counter"] for e in fill_group(arm, "cycles", "cycles")] == ["fixed0", 0]
    assert_last_breaks_the_group(arm, *["cycles"] * 8, target="cpu=1")
    assert_last_breaks_the_group(arm, *["instructions"] * 7, target="cpu=2")


def test_three_long_events_and_cycles_fill_the_pmu(arm):
    assert_last_breaks_the_group(arm, LONG, LONG, LONG, f"{PMU}/cpu_cycles,long/", "instructions")


def test_64_bit_counters_need_no_chaining(changed):
    box = changed("arm-neoverse", armv8_pmuv3_0="long_counters = true")

    assert_last_breaks_the_group(box, *[LONG] * 7)


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ("cycles pid=100 sample_type=branch_stack branch_sample_type=8", EOPNOTSUPP),
        ("r1e pid=100", EINVAL),
        (f"{PMU}/cpu_cycles,rdpmc/ cpu=0", EINVAL),
        (f"{PMU}/cpu_cycles,rdpmc/ pid=100", OPENS),
        (f"{PMU}/inst_retired,rdpmc,long/ pid=100", EOPNOTSUPP),
        ("ref-cycles pid=100", ENOENT),
        ("cycles config=10 pid=100", EINVAL),
        ("cycles pid=100 exclude_idle", EOPNOTSUPP),
        (f"{PMU}/stall_backend,threshold=1/ pid=100", EINVAL),
        ("LLC-load-misses pid=100", OPENS),
        ("LLC-stores pid=100", ENOENT),
    ],
)
def test_open(arm, request_, expected):
    assert outcome(arm, request_) == expected


def test_an_offline_cpu_stays_in_cpus(arm):
    arm.set_online(5, False)

    assert sysfs(arm, f"{PMU}/cpus") == "0-63\n"


def test_a_core_says_which_part_it_is(arm):
    assert sysfs(arm, "system/cpu/cpu1/regs/identification/midr_el1") == "0x00000000413fd0c1\n"

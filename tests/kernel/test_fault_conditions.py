"""Faults that hold only for some events or requests, and interrupts that never come."""

from errno import EBUSY, EINVAL, EIO, ENOENT, EPERM

import pytest

from tests.machines.support import OPENS, outcome
from tests.support.machine import fails_with

SAMPLING = "pid=100 sample_period=1000000"


@pytest.mark.parametrize(
    ("condition", "hit", "spared"),
    [
        ("exclude_idle", "cycles exclude_idle", "cycles"),
        ("exclude_kernel==0", "cycles", "cycles:u"),
        ("sample_period<128", "cycles sample_period=127", "cycles sample_period=128"),
        ("sample_period>0,sample_period<=9", "cycles sample_period=9", "cycles"),
        ("freq,sample_freq>1000", "cpu-clock sample_freq=4000", "cpu-clock sample_freq=100"),
        ("config=0x1", "instructions", "cycles"),
        ("precise_ip>=2", "cycles:pp sample_period=9", "cycles:p sample_period=9"),
        ("sample_type&callchain", "cycles sample_type=tid,callchain", "cycles sample_type=tid"),
    ],
)
def test_an_open_fails_only_if_the_condition_holds(box, condition, hit, spared):
    box.write("faults", f"call=open errno=EPERM if={condition}")

    assert outcome(box, f"{hit} pid=100") == EPERM
    assert outcome(box, f"{spared} pid=100") == OPENS


@pytest.mark.parametrize(
    ("machine", "rule", "request_", "code"),
    [
        ("arm-neoverse", "if=exclude_idle", "cycles exclude_idle pid=100", EPERM),
        ("vm-no-pmu", "if=type==0", "cycles pid=100", EPERM),
        ("vm-no-pmu", "times=1", "cycles pid=100", ENOENT),
        ("intel-hybrid", "pmu=cpu_atom if=precise_ip", "cycles:p cpu=1", EPERM),
        ("intel-hybrid", "pmu=cpu_core if=precise_ip", "cycles:p cpu=1", EINVAL),
    ],
)
def test_only_a_rule_with_conditions_replaces_the_drivers_errno(
    boot, machine, rule, request_, code
):
    box = boot(machine=machine, cpus=2)
    box.spawn(100)

    box.write("faults", f"call=open errno=EPERM {rule}")

    assert outcome(box, request_) == code


def test_only_calls_that_meet_the_condition_use_a_rule_up(box):
    box.write("faults", "call=read if=pinned times=1")
    plain, pinned = box.open("cycles pid=100"), box.open("cycles pid=100 pinned")

    plain.count()
    with fails_with(EIO):
        pinned.count()

    assert pinned.count() == (0, 0, 0)


def test_a_condition_names_an_ioctl_and_sees_the_new_period(box):
    event = box.open(f"cycles {SAMPLING}")
    box.write("faults", "call=ioctl errno=EBUSY if=period,sample_period<128")

    event.ctl("disable")
    event.ctl("period", 128)
    with fails_with(EBUSY):
        event.ctl("period", 127)


def test_the_rules_read_back_as_they_can_be_written(box):
    box.write("faults", "call=ioctl if=period,sample_freq<0x80,freq\ncall=overflow pmu=cpu")
    box.write("faults", 'call=mmap if="sample_type & 0x21"', append=True)
    listed = box.text("faults")

    box.write("faults", listed)

    assert listed == box.text("faults")
    assert listed.splitlines() == [
        "call=ioctl errno=EINVAL if=period,sample_period<128,freq",
        "call=overflow pmu=cpu",
        "call=mmap errno=ENOMEM if=sample_type&ip|callchain",
    ]


def test_without_overflows_an_event_counts_and_neither_samples_nor_loses(box):
    cycles, clock = box.open(f"cycles {SAMPLING}"), box.open(f"cpu-clock {SAMPLING}")

    box.write("faults", "call=overflow pmu=cpu")
    box.advance("10ms")

    assert (cycles.value, cycles.records()) == (10**7, [])
    assert len(clock.records("SAMPLE")) == 10

    box.write("faults", "")
    box.advance("3ms")

    assert [record["type"] for record in cycles.records()] == ["SAMPLE"] * 3


def test_an_overflow_fault_reaches_later_events_and_their_copies(box):
    box.write("faults", "call=overflow if=inherit")
    inherited, own = box.open(f"cycles {SAMPLING} inherit"), box.open(f"cycles {SAMPLING}")
    box.write("tasks/100/ctl/fork", "pid=101 cpu=1")

    box.advance("5ms")

    assert (inherited.value, inherited.records("SAMPLE")) == (10**7, [])
    assert len(own.records("SAMPLE")) == 5


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("call=open if=exclude_idel", "did you mean 'exclude_idle'"),
        ("call=open if=period<128", "did you mean 'sample_period'"),
        ("call=ioctl if=perod", "did you mean 'period'"),
        ("call=open if=sample_period<", "is not a condition"),
        ("call=open if=sample_period<lots", "sample_period"),
        ("call=open if=pinned==2", "pinned must be from 0 to 1"),
        ("call=open if=period", "needs call=ioctl"),
        ("call=ioctl if=enable,disable", "a rule for each"),
        ("call=register if=pinned", "concerns no event"),
        ("call=overflow times=1", "only pmu= and if="),
    ],
)
def test_a_bad_condition_is_refused_with_its_cause(box, rule, reason):
    with fails_with(EINVAL, reason):
        box.write("faults", rule)

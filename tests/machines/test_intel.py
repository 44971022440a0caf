"""Intel's own rules, each as Linux 6.12.122 has it. See test_x86.py for those of every x86."""

from errno import EACCES, EINVAL, ENODATA, EOPNOTSUPP

import pytest

from tests.machines.support import OPENS, fill_group, group_outcome, outcome, sysfs
from tests.support.machine import MS, fails_with

SKYLAKE, SAPPHIRE, HYBRID = "intel-skylake", "intel-sapphirerapids", "intel-hybrid"
PERIOD = "sample_period=100003"
LOADS = f"cpu/mem-loads/pp {PERIOD} sample_type=data_src"
XMM0 = f"{PERIOD} sample_type=regs_intr sample_regs_intr={3 << 32}"


def offcore(mask, event=0xB7):
    return f"cpu/event={event},umask=1,offcore_rsp={mask}/"


# Each row is a group, and what opening its last member gives.
@pytest.mark.parametrize(
    ("machine", "group", "expected"),
    [
        # intel_pebs_constraints and intel_pebs_aliases_skl
        (SKYLAKE, [f"cycles:ppp {PERIOD}", f"instructions:ppp {PERIOD}"], OPENS),
        (SKYLAKE, [f"cycles:ppp {PERIOD}"] * 2, EINVAL),
        (SKYLAKE, ["cycles", *["branches"] * 4], OPENS),
        (SKYLAKE, [f"cycles:pp {PERIOD}", *["branches"] * 4], EINVAL),
        (SKYLAKE, [f"cpu/event=0xc4,cmask=1/p {PERIOD}"], EINVAL),
        (SAPPHIRE, [f"cpu/event=0xc4,cmask=1/p {PERIOD}"], OPENS),
        # glc_get_event_constraints and tnt_get_event_constraints
        (SAPPHIRE, [f"cycles:ppp {PERIOD}", f"instructions:ppp {PERIOD}"], OPENS),
        (SAPPHIRE, [f"cycles:ppp {PERIOD}", f"branch-misses:ppp {PERIOD}"], EINVAL),
        (SAPPHIRE, [f"instructions:ppp {PERIOD}"] * 2, EINVAL),
        (SAPPHIRE, [f"cpu/mem-loads/ppp {PERIOD}"], EINVAL),
        (SAPPHIRE, [f"cpu/mem-stores/ppp {PERIOD}"], OPENS),
        # glc_limit_period
        (SAPPHIRE, ["cycles:ppp sample_period=127"], EINVAL),
        (SAPPHIRE, ["cycles:ppp sample_period=128"], OPENS),
        (SAPPHIRE, ["cycles:ppp sample_freq=100"], OPENS),
        (SAPPHIRE, ["cycles:pp sample_period=127"], OPENS),
        (SKYLAKE, ["cycles:ppp sample_period=127"], OPENS),
        # x86_pmu_extra_regs and __intel_shared_reg_get_constraints
        (SKYLAKE, [offcore(1 << 60)], EINVAL),
        (SKYLAKE, [offcore(1 << 12)], EINVAL),
        (SKYLAKE, [offcore(1), offcore(2), offcore(1, event=0xBB)], OPENS),
        (SKYLAKE, [offcore(1), offcore(2), offcore(4)], EINVAL),
        (SKYLAKE, ["LLC-loads", "LLC-load-misses", "LLC-stores"], EINVAL),
        (SKYLAKE, ["cpu/mem-loads/", "cpu/mem-loads/"], OPENS),
        (SKYLAKE, ["cpu/mem-loads/", "cpu/event=0xcd,umask=1,ldlat=30/"], EINVAL),
        (SKYLAKE, ["cpu/event=0xc6,umask=1,frontend=0x08/"], EINVAL),
        (SAPPHIRE, ["cpu/event=0xc6,umask=1,frontend=0x08/"], OPENS),
        # hsw_hw_config and hsw_get_event_constraints
        (SKYLAKE, [f"cpu/event=0xc4,in_tx=1/p {PERIOD}"], EOPNOTSUPP),
        (SKYLAKE, ["cpu/event=0xc4,in_tx=1,any=1/"], EOPNOTSUPP),
        (SKYLAKE, [f"cpu/cycles-ct/ {PERIOD}"], EOPNOTSUPP),
        (SKYLAKE, ["cpu/cycles-ct/ sample_period=0x7fffffff"], OPENS),
        (SKYLAKE, ["cpu/event=0xc0,umask=1,in_tx_cp=1/"], EINVAL),
        # intel_pmu_bts_config
        (SKYLAKE, ["branches sample_period=1"], EOPNOTSUPP),
        (SKYLAKE, ["branches:up sample_period=1"], EOPNOTSUPP),
        (SKYLAKE, [*["branch-misses"] * 4, "branches:u sample_period=1"], OPENS),
        # intel_pmu_hw_config
        (SAPPHIRE, [LOADS], ENODATA),
        (SAPPHIRE, ["cycles", LOADS], ENODATA),
        (SAPPHIRE, ["cpu/mem-loads-aux/", LOADS], OPENS),
        (SAPPHIRE, ["cycles", "cpu/mem-loads-aux/", LOADS], OPENS),
        (SKYLAKE, [LOADS], OPENS),
        (SAPPHIRE, ["cpu/slots/", "cpu/topdown-retiring/", "cpu/topdown-bad-spec/"], OPENS),
        (SAPPHIRE, ["cpu/slots/", "cpu/topdown-retiring/", "cpu/topdown-retiring/"], EINVAL),
        (SAPPHIRE, ["cpu/slots,config1=1/"], EINVAL),
        (SAPPHIRE, ["cpu/slots/", "cpu/topdown-retiring,cmask=1/"], EINVAL),
        (SAPPHIRE, [f"cpu/config=0x1b00/p {PERIOD}"], EINVAL),
        # x86_pmu_hw_config
        (SAPPHIRE, [f"cycles:p {XMM0}"], OPENS),
        (SAPPHIRE, [f"cycles {XMM0}"], EINVAL),
        (SKYLAKE, [f"cycles:p {XMM0}"], EINVAL),
        # intel_pmu_ref_cycles_ext
        (SKYLAKE, ["ref-cycles"] * 2, EINVAL),
        (HYBRID, ["ref-cycles"] * 2, OPENS),
        # uncore_pmu_event_init, and the boxes' constraints and filters
        (SKYLAKE, ["uncore_imc_0/config=0xff/"], OPENS),
        (SKYLAKE, ["uncore_cha_0/config=0xff/"], EINVAL),
        (SKYLAKE, ["uncore_imc_0/config=0x10ff/"], EINVAL),
        (HYBRID, ["uncore_imc_free_running_0/config=0x90ff/"], EINVAL),
        (SKYLAKE, ["uncore_cha_0/event=0x36/"] * 2, EINVAL),
        (SKYLAKE, ["uncore_iio_0/event=0x83/"] * 3, EINVAL),
        (SKYLAKE, ["uncore_cha_0/event=0x35,filter_opc0=1/"] * 2, OPENS),
        (SKYLAKE, [f"uncore_cha_0/event=0x35,filter_opc0={n}/" for n in (1, 2)], EINVAL),
        # msr_event_init and cstate_pmu_event_init
        (SKYLAKE, ["cycles", "msr/tsc/"], OPENS),
        (SKYLAKE, ["msr/tsc/u"], EINVAL),
        (SKYLAKE, [f"msr/tsc/ {PERIOD}"], EINVAL),
        (SKYLAKE, ["msr/event=6/"], EINVAL),
        (SKYLAKE, ["cstate_core/event=0/"], EINVAL),
        (SAPPHIRE, ["cstate_core/event=0/"], OPENS),
    ],
    ids=lambda value: " + ".join(value) if isinstance(value, list) else str(value),
)
def test_opening(boot, machine, group, expected):
    assert group_outcome(boot(machine=machine, cpus=2), *group) == expected


def test_the_small_cores_have_rules_of_their_own(boot):
    box = boot(machine=HYBRID)
    precise = f"instructions:ppp {PERIOD}"

    assert outcome(box, "iTLB-loads cpu=16") == EINVAL
    assert group_outcome(box, precise, precise, target="cpu=16") == OPENS
    assert group_outcome(box, precise, precise, precise, target="cpu=16") == EINVAL
    assert outcome(box, f"cpu_atom/mem-loads/pp {PERIOD} sample_type=data_src cpu=16") == OPENS


def test_a_third_offcore_mask_takes_turns_though_counters_are_free(boot):
    box = boot(machine=SKYLAKE)
    events = [box.open(f"{offcore(mask)} cpu=0") for mask in (1, 2, 4)]

    box.advance("12ms")

    assert [event.ms() for event in events] == [(12, 8)] * 3


def test_the_ioctl_refuses_the_periods_that_the_open_would(boot):
    box = boot(machine=SAPPHIRE)
    precise = box.open(f"cycles:ppp cpu=0 {PERIOD}")
    branches = box.open(f"branches:u cpu=0 {PERIOD}")

    with fails_with(EINVAL, "at least 128"):
        precise.ctl("period", 127)
    with fails_with(EINVAL, "branch trace store"):
        branches.ctl("period", 1)
    precise.ctl("period", 128)
    assert precise.attr["sample_period"] == 128


def test_a_topdown_metric_is_in_error_for_good_once_its_leader_is_closed(boot):
    box = boot(machine=SAPPHIRE)
    slots, metric, cycles = fill_group(box, "cpu/slots/", "cpu/topdown-retiring/", "cycles")

    slots.close()
    metric.ctl("enable")

    assert (metric.status["state"], metric.bytes("read")) == ("ERROR", b"")
    assert cycles.status["state"] == "ACTIVE"


@pytest.mark.parametrize(("paranoid", "expected"), [(2, EACCES), (1, EACCES), (0, OPENS)])
def test_any_thread_needs_what_a_cpu_wide_event_needs(boot, paranoid, expected):
    box = boot(machine=SKYLAKE, paranoid=paranoid)
    box.spawn(100, uid=1000)

    assert outcome(box, "cpu/event=0x3c/u pid=100 uid=1000") == OPENS
    assert outcome(box, "cpu/event=0x3c,any=1/u pid=100 uid=1000") == expected


@pytest.mark.parametrize(
    ("kernel", "event", "period"),
    [
        ("6.12", "cycles", 1),
        ("6.12.122", "cycles", 124_999),
        ("6.12.122", "branches", 31_249),
        ("6.12.122", "L1-dcache-loads", 6_249),
        ("6.18", "cpu/event=0x3c/", 63),
        ("6.18", "cpu/event=0x3c/ppp", 128),
    ],
)
def test_the_first_period_at_4000_hz(boot, kernel, event, period):
    box = boot(machine=SAPPHIRE, kernel=kernel, cpus=2)
    box.spawn(100)
    sampler = box.open(f"{event} pid=100 sample_freq=4000 sample_type=period")

    box.advance("100us")

    assert sampler.records("SAMPLE")[0]["period"] == period


def test_only_the_tsc_and_the_residencies_count_on_an_idle_cpu(boot):
    box = boot(machine=SKYLAKE)
    box.spawn(100, cpu=0)
    names = ("msr/tsc/", "msr/aperf/", "cstate_core/c6-residency/")
    busy, idle = ([box.open(f"{name} cpu={cpu}") for name in names] for cpu in (0, 2))

    box.advance("1ms")

    assert [event.value for event in busy] == [2 * MS, 2 * MS, 0]
    assert [event.value for event in idle] == [2 * MS, 0, 1_600_000]


def test_the_cstate_masks_follow_cores_and_sockets(boot):
    box = boot(machine=SKYLAKE, cpus=8)

    box.set_online(2, False)

    assert sysfs(box, "cstate_core/cpumask") == "0,3-4,6\n"
    assert sysfs(box, "cstate_pkg/cpumask") == "0,4\n"

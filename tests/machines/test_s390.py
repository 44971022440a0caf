"""The CPU-Measurement Facilities, in their 2013 form and as in Linux 6.12."""

from errno import EBUSY, EINVAL, ENODEV, ENOENT, EOPNOTSUPP, EPERM

import pytest

from tests.machines.support import OPENS, logged, outcome, sysfs, sysfs_files
from tests.support.machine import fails_with

OLD, NEW = BOTH = ("s390", "s390-z16")
SAMPLER = "cpum_sf/SF_CYCLES_BASIC/"
DIAGNOSTIC = "cpum_sf/event=0xbd000/"
Z17 = "first_version = 3\nsecond_version = 8\nauthorization = 0x2f"
LIMITS = "min=22032 max=180464112 cpu_speed=5508"


@pytest.fixture
def start(changed):
    def with_a_task(machine, **pmus):
        box = changed(machine, **pmus)
        box.spawn(100, cpu=0, kernel=0.25, rates={"cycles": 1e9, "instructions": 4e8})
        return box

    return with_a_task


@pytest.fixture(params=BOTH)
def either(request, start):
    return start(request.param)


@pytest.mark.parametrize(
    ("drivers", "total"),
    [((), 0), (("cpum_sf",), 2), (("cpum_cf",), 256), (("cpum_sf", "cpum_cf"), 258)],
)
def test_the_architecture_names_and_totals_its_facilities(boot, machine_file, drivers, total):
    tables = "".join(f'[[pmu]]\nname = "{name}"\ndriver = "{name}"\n' for name in drivers)
    box = boot(machine=machine_file(f'arch = "s390x"\n{tables}'))

    name = "CPU-Measurement Facilities (CPU-MF)" if drivers else "pmu"
    assert (box.text("hw/pmu_name"), box.text("hw/num_counters")) == (f"{name}\n", f"{total}\n")
    assert [line.split()[1] for line in box.text("proc/service_levels").splitlines()] == (
        ["Counter"] * ("cpum_cf" in drivers) + ["Sampling"] * 3 * ("cpum_sf" in drivers)
    )


@pytest.mark.parametrize("machine", BOTH)
def test_sysfs_names_each_counter(boot, machine):
    box = boot(machine=machine)
    basic = ["CPU_CYCLES", "INSTRUCTIONS"]
    basic += [f"L1{side}_{what}" for side in "ID" for what in ("DIR_WRITES", "PENALTY_CYCLES")]
    kinds = ("FUNCTIONS", "CYCLES", "BLOCKED_FUNCTIONS", "BLOCKED_CYCLES")
    runs = {0: basic, 64: [f"{a}_{kind}" for a in ("PRNG", "SHA", "DEA", "AES") for kind in kinds]}
    runs[32] = [f"PROBLEM_STATE_{name}" for name in basic[: 6 if machine == OLD else 2]]
    if machine == OLD:
        runs[128] = ["DTLB1_MISSES", "ITLB1_MISSES"]
    else:
        runs[80] = [f"ECC_{b}{n}_COUNT" for b in ("", "BLOCKED_") for n in ("FUNCTION", "CYCLES")]
        runs[448] = [f"MT_DIAG_CYCLES_{n}_THR_ACTIVE" for n in ("ONE", "TWO")]
    runs |= {0xB0000: ["SF_CYCLES_BASIC"], 0xBD000: ["SF_CYCLES_BASIC_DIAG"]}
    files = sysfs_files(box, "cpum_cf/events") | sysfs_files(box, "cpum_sf/events")

    for first, names in runs.items():
        for number, name in enumerate(names, first):
            assert files[name] == f"event={number:#06x}" + (f",name={name}" * (machine == OLD))
    assert sysfs(box, "cpum_sf/type") == "4\n"
    assert (sysfs(box, "cpum_cf/type") == "4\n") == (machine == OLD)
    for pmu in ("cpum_cf", "cpum_sf"):
        assert sysfs_files(box, f"{pmu}/format") == {"event": "config:0-63"}


def test_the_diagnostic_alias_is_hidden_when_it_is_not_authorized(start):
    box = start(NEW, cpum_sf="diagnostic = false")

    assert box.listdir("sys/devices/cpum_sf/events") == ["SF_CYCLES_BASIC"]


# The counter facility


@pytest.mark.parametrize(
    ("event", "old", "new"),
    [
        ("instructions sample_period=100000", EINVAL, ENOENT),
        ("L1-dcache-loads", ENOENT, ENOENT),
        *(
            (f"cpum_cf/AES_CYCLES/ exclude_{w}", EOPNOTSUPP, EOPNOTSUPP)
            for w in ("user", "kernel", "hv")
        ),
        ("cpum_cf/CPU_CYCLES/u", EOPNOTSUPP, OPENS),
        ("cpum_cf/PROBLEM_STATE_INSTRUCTIONS/u", EOPNOTSUPP, OPENS),
        ("cycles:k", EOPNOTSUPP, EOPNOTSUPP),
        ("cycles config=7", EOPNOTSUPP, EOPNOTSUPP),
        ("cycles config=2", ENOENT, ENOENT),
        ("cycles config=6", ENOENT, ENOENT),
        ("cpum_cf/event=256/", EINVAL, OPENS),
        ("cpum_cf/event=288/", EINVAL, EINVAL),
        ("cpum_cf/event=448/", EINVAL, OPENS),
        ("cpum_cf/event=496/", EINVAL, EINVAL),
        ("cpum_cf/event=0x10000/", EINVAL, ENOENT),
        *((f"cpum_cf/event={n}/", EOPNOTSUPP, OPENS) for n in (6, 31, 38, 63, 80, 83)),
        ("cpum_cf/event=84/", EOPNOTSUPP, EOPNOTSUPP),
        ("r4d", OPENS, ENOENT),
    ],
)
def test_opening_a_counter(start, event, old, new):
    assert [outcome(start(machine), f"{event} pid=100") for machine in BOTH] == [old, new]


@pytest.mark.parametrize(
    ("machine", "rules", "code"),
    [(OLD, "2013", EPERM), (OLD, "2015", ENOENT), (NEW, "6.12", ENOENT)],
)
def test_with_only_the_basic_set_authorized(start, machine, rules, code):
    box = start(machine, cpum_cf=f'authorization = 0x0002\nrules = "{rules}"')

    events = ("cycles", "cycles:u", "cpum_cf/event=77/")
    assert [outcome(box, f"{event} pid=100") for event in events] == [OPENS, code, code]


@pytest.mark.parametrize(("bit", "own"), [(2, 0), (4, 32), (8, 64), (1, 128), (0x20, 448)])
def test_each_set_has_its_own_bit(start, bit, own):
    box = start(NEW, cpum_cf=f"authorization = {bit}")

    opened = [n for n in (0, 32, 64, 128, 448) if not outcome(box, f"cpum_cf/event={n}/ cpu=0")]
    assert opened == [own]


@pytest.mark.parametrize(
    ("second", "last"), [(1, 159), (2, 175), (3, 255), (5, 255), (5, 79), (6, 83)]
)
def test_the_second_version_limits_a_set(start, second, last):
    box = start(NEW, cpum_cf=f"second_version = {second}")

    assert outcome(box, f"cpum_cf/event={last}/ cpu=0") == OPENS
    assert outcome(box, f"cpum_cf/event={last + 1}/ cpu=0") == EOPNOTSUPP


def test_mt_diagnostics_need_version_4_and_smt(start, boot, machine_file):
    no_smt = boot(machine=machine_file(f'extends = "{NEW}"\ntopology.threads = 1'))

    for box in (no_smt, start(NEW, cpum_cf="second_version = 3")):
        assert outcome(box, "cpum_cf/event=448/ cpu=0") == EOPNOTSUPP


def test_user_only_generic_events_are_the_problem_state_counters(either):
    names = ("cycles", "instructions", "cycles:u", "instructions:u", "cpum_cf/event=32/")
    events = [either.open(f"{name} pid=100") for name in names]

    either.advance("1s")

    assert [event.status["counter"] for event in events] == [0, 1, 32, 33, 32]
    assert [event.value for event in events] == [1e9, 4e8, 7.5e8, 3e8, 7.5e8]


def test_a_problem_state_counter_has_no_rate_of_its_own(either):
    with fails_with(EINVAL, "user-mode share of cycles"):
        either.write("tasks/100/rates", "cpum_cf/PROBLEM_STATE_CPU_CYCLES/ 5")


def test_counters_are_shared_and_so_never_multiplexed(either):
    either.write("tasks/100/rates", "AES_CYCLES 500")
    events = [either.open("cpum_cf/AES_CYCLES/ pid=100") for _ in range(300)]

    either.advance("1s")

    assert {event.count() for event in events} == {(500, 10**9, 10**9)}


def test_a_set_is_active_while_a_started_event_uses_it(either):
    first, second = (either.open(f"cpum_cf/event={n}/ cpu=1") for n in (64, 77))

    first.close()
    assert "cpu=0 active=-\ncpu=1 active=crypto\n" in either.text("hw/cpum_cf/sets")
    second.ctl("disable")
    assert "crypto" not in either.text("hw/cpum_cf/sets")


@pytest.mark.parametrize("order", [1, -1], ids=["sampler leads", "counter leads"])
def test_today_counters_can_share_a_group_with_the_sampler(start, order):
    first, second = [f"{SAMPLER} sample_period=1000000", "cpum_cf/INSTRUCTIONS/"][::order]
    old, box = start(OLD), start(NEW)
    old.open(f"{first} pid=100", "leader")
    assert outcome(old, f"{second} pid=100 group=leader") == EINVAL

    leader = box.open(f"{first} pid=100", "leader")
    sampler, counter = [leader, box.open(f"{second} pid=100 group=leader")][::order]
    box.advance("1s")

    assert (sampler.value, counter.value) == (1e9, 4e8)
    assert "cpu=0 active=basic\n" in box.text("hw/cpum_cf/sets")
    counter.close()
    assert "basic" not in box.text("hw/cpum_cf/sets")


def test_today_an_exclusive_counter_keeps_no_other_off(start):
    box = start(NEW)
    events = [box.open("cycles pid=100 exclusive"), box.open("instructions pid=100")]

    box.advance("1s")

    assert [event.value for event in events] == [1e9, 4e8]


# The sampling facility


@pytest.mark.parametrize(
    ("settings", "event", "old", "new"),
    [
        ("", "cycles sample_type=branch_stack branch_sample_type=8", EOPNOTSUPP, EOPNOTSUPP),
        ("", f"{SAMPLER} sample_type=callchain", OPENS, EOPNOTSUPP),
        ("", f"{SAMPLER} sample_type=regs_user sample_regs_user=1", OPENS, EOPNOTSUPP),
        ("", f"{SAMPLER} sample_type=stack_user sample_stack_user=8", OPENS, EOPNOTSUPP),
        ("", "cycles", OPENS, OPENS),
        ("", DIAGNOSTIC, OPENS, OPENS),
        ("basic = false", SAMPLER, ENOENT, ENOENT),
        ("basic = false", "cycles", ENOENT, ENOENT),
        ("available = false", SAMPLER, OPENS, EBUSY),
        ("diagnostic = false", DIAGNOSTIC, EPERM, EPERM),
        ("diagnostic = false", SAMPLER, OPENS, OPENS),
    ],
)
def test_opening_the_sampler(start, settings, event, old, new):
    request = f"{event} pid=100 sample_freq=4000"

    assert [outcome(start(m, cpum_sf=settings), request) for m in BOTH] == [old, new]


def test_the_sampler_takes_no_other_config(start):
    assert outcome(start(NEW), "cpum_sf/event=0xb0001/ pid=100 sample_freq=4000") == ENOENT


def test_in_2013_an_offline_cpu_is_refused_before_the_rate(start):
    box = start(OLD)
    box.set_online(1, False)

    assert outcome(box, f"{SAMPLER} cpu=1 sample_period=1") == ENODEV


@pytest.mark.parametrize(
    ("asked", "interval"),
    [
        ("sample_freq=4000", 1377000),
        ("sample_freq=3000", 1834164),
        ("sample_freq=10", 180464112),
        ("sample_period=55080", 55080),
        ("sample_period=1e12", 180464112),
    ],
)
def test_a_request_becomes_a_fixed_interval(either, asked, interval):
    attr = either.open(f"{SAMPLER} pid=100 {asked} exclude_hv exclude_idle").attr

    assert (attr["sample_period"], attr["freq"]) == (interval, 0)
    assert (attr["exclude_hv"], attr["exclude_idle"]) == (0, 0)


@pytest.mark.parametrize("asked", ["sample_period=55079", "sample_period=1000", "freq", ""])
def test_a_rate_past_the_sysctl_is_refused(either, asked):
    assert outcome(either, f"{SAMPLER} pid=100 {asked}") == EINVAL


def test_the_period_ioctl_keeps_the_meaning_that_the_event_was_opened_with(either):
    by_frequency = either.open("cycles pid=100 sample_freq=4000")
    by_period = either.open("cycles cpu=1 sample_period=100000")

    by_frequency.ctl("period", 3000)

    assert by_frequency.attr["sample_period"] == 1834164
    with fails_with(EINVAL, "perf_event_max_sample_rate"):
        by_period.ctl("period", 3000)


def test_each_entry_adds_one_interval_and_an_excluded_one_gives_no_sample(either):
    event = either.open(f"{SAMPLER}u pid=100 sample_period=1000000 sample_type=ip")

    either.advance("100.9ms")

    assert event.value == 100_000_000
    assert [sample["misc"] for sample in event.records("SAMPLE")] == [2] * 75


def test_a_new_interval_never_takes_the_count_back(either):
    event = either.open(f"{SAMPLER} pid=100 sample_period=1000000")
    either.advance("3.5ms")

    event.ctl("period", 2_000_000)
    counts = [event.value]
    either.advance("2.5ms")
    counts.append(event.value)
    event.ctl("reset")
    either.advance("5ms")

    assert [*counts, event.value] == [3_000_000, 5_000_000, 4_000_000]


def test_a_waiting_cpu_gives_no_samples(either):
    event = either.open(f"{SAMPLER} cpu=1 sample_freq=4000")

    either.advance("10ms")

    assert event.records() == []


def test_one_sampling_event_runs_on_a_cpu_at_a_time(either):
    events = [either.open("cycles pid=100 sample_freq=100") for _ in range(2)]

    either.advance("80ms")

    assert [event.ms() for event in events] == [(80, 40)] * 2


@pytest.mark.parametrize(
    ("exclude", "modes"), [("", {1, 2, 4, 5}), ("exclude_guest", {1, 2}), ("exclude_host", {4, 5})]
)
def test_an_entry_has_its_own_mode(either, exclude, modes):
    either.write("tasks/100/modes", "guest=0.25 guest_kernel=0.25")
    event = either.open(f"cycles pid=100 sample_period=100000 sample_type=ip {exclude}")

    either.advance("20ms")

    assert {sample["misc"] for sample in event.records("SAMPLE")} == modes


def test_in_2013_a_diagnostic_entry_comes_as_raw_data(start):
    box = start(OLD)
    event = box.open(f"{DIAGNOSTIC} pid=100 sample_period=1000000 sample_type=raw")

    box.advance("1ms")

    # 32 + 171 bytes, padded so that they and their 4-byte size fill whole words.
    assert [len(sample["raw"]) // 2 for sample in event.records("SAMPLE")] == [204]


def test_today_a_diagnostic_event_waits_for_an_aux_area(start):
    box = start(NEW)
    event = box.open(f"{DIAGNOSTIC} pid=100 sample_freq=4000")

    box.advance("20ms")

    assert event.ms() == (20, 0)
    assert "not simulated" in event.status["why"]


# Text


def test_service_levels_reads_as_on_a_z17(either, start):
    assert start(NEW, cpum_cf=Z17).text("proc/service_levels") == (
        "CPU-MF: Counter facility: version=3.8 authorization=002f\n"
        "CPU-MF: Sampling facility: min_rate=22032 max_rate=180464112 cpu_speed=5508\n"
        "CPU-MF: Sampling facility: mode=basic sample_size=32\n"
        "CPU-MF: Sampling facility: mode=diagnostic sample_size=171\n"
    )
    assert either.text("sys/module/kernel/parameters/cpum_sfb_size") == "15,8176\n"
    assert "Type: " in either.text("proc/sysinfo")


@pytest.mark.parametrize(
    ("settings", "fault", "left"),
    [
        ("basic = false", "", ["version=3.7", "min_rate=22032", "mode=diagnostic"]),
        ("diagnostic = false", "", ["version=3.7", "min_rate=22032", "mode=basic"]),
        ("basic = false\ndiagnostic = false", "", ["version=3.7"]),
        ("", "call=qsi", ["version=3.7"]),
        ("", "call=qctri", ["min_rate=22032", "mode=basic", "mode=diagnostic"]),
    ],
)
def test_service_levels_omits_what_is_not_authorized_or_fails(start, settings, fault, left):
    box = start(NEW, cpum_sf=settings)
    box.write("faults", fault)

    assert [line.split()[3] for line in box.text("proc/service_levels").splitlines()] == left


def test_the_2013_dump(start):
    box = start(OLD, cpum_cf=Z17)
    box.open("cycles cpu=0")
    box.open("cycles cpu=0 sample_freq=4000")

    box.write("proc/sysrq-trigger", "p")

    assert logged(box) == [
        "perf: CPU[0] CPUM_CF: ver=3.8 A=002f E=0002 C=0002",
        f"perf: CPU[0]: CPM_SF: as=1 es=1 cs=1 bsdes=32 dsdes=171 {LIMITS}"
        " tear=000000007f3c1000 dear=000000007f3c2040",
    ]


def test_todays_dump(start):
    box = start(NEW)
    idle = f"tear={0:016} dear={0:016}"

    box.write("proc/sysrq-trigger", "p")

    assert logged(box)[1:] == [
        f"perf: CPU[0] CPUM_SF: basic=1 diag=1 {LIMITS}",
        f"perf: CPU[0] CPUM_SF: Basic-sampling: a=1 e=0 c=0 bsdes=32 {idle}",
        f"perf: CPU[0] CPUM_SF: Diagnostic-sampling: a=1 e=0 c=0 dsdes=171 {idle}",
    ]


@pytest.mark.parametrize(
    ("machine", "lines"), [(OLD, ["perf: CPU[2]: CPM_SF: qsi failed"]), (NEW, [])]
)
def test_a_dump_whose_queries_fail(start, machine, lines):
    box = start(machine)
    box.write("faults", "call=qctri\ncall=qsi")

    box.write("proc/sysrq-trigger", "p 2")

    assert logged(box) == lines


# Reserving the sampler


def test_a_reserved_sampler_is_busy_even_for_its_owner(start):
    box = start(OLD)
    box.write("hw/cpum_sf/ctl/reserve", "0x3ff80012340")

    assert outcome(box, "cycles pid=100 sample_freq=4000") == EBUSY
    assert outcome(box, "cycles pid=100") == OPENS
    with fails_with(EBUSY):
        box.write("hw/cpum_sf/ctl/reserve", "0x3ff80012340")
    assert (
        logged(box) == ["perf: The sampling facility is already reserved by 000003ff80012340"] * 2
    )
    box.write("hw/cpum_sf/ctl/release", 1)
    assert outcome(box, "cycles pid=100 sample_freq=4000") == OPENS


def test_perf_holds_the_sampler_from_its_first_event_to_its_last(start):
    box = start(OLD)
    first, last = (box.open("cycles pid=100 sample_freq=4000 inherit") for _ in range(2))
    box.write("tasks/100/ctl/fork", 101)

    first.close()
    with fails_with(EBUSY):
        box.write("hw/cpum_sf/ctl/reserve", 1)
    last.close()
    box.write("hw/cpum_sf/ctl/reserve", 1)

    assert box.text("hw/cpum_sf/owner") == "owner 0x1\nevents 0\n"


def test_a_refused_open_reserves_nothing_and_releasing_it_only_warns(start):
    box = start(OLD)
    assert outcome(box, "cycles pid=100 sample_period=1") == EINVAL

    box.write("hw/cpum_sf/ctl/release", 1)

    assert logged(box) == ["perf: The sampling facility is released, but was not reserved"]

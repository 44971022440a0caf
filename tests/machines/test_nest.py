"""POWER nest PMUs, by the rules of the 2015 series and of Linux 6.12's imc-pmu.c."""

from errno import EBUSY, EINVAL, EIO, ENODEV, ENOENT

import pytest

from perffs.errors import StartError
from tests.machines.support import OPENS, logged, outcome, sysfs, sysfs_files
from tests.support.machine import fails_with

UNITS = {"generic": "nest_mem", "power8": "Nest_MCS_Read_BW", "power9": "nest_mcs01_imc"}
POWER8_UNITS = {
    "Nest_MCS_Read_BW": {"MCS_00": 0x118, "MCS_01": 0x120, "MCS_02": 0x128, "MCS_03": 0x130},
    "Nest_MCS_Write_BW": {"MCS_00": 0x198, "MCS_01": 0x1A0, "MCS_02": 0x1A8, "MCS_03": 0x1B0},
    "Nest_PowerBus_BW": {"Internal": 0x200, "External": 0x208},
    "Nest_Xlink_BW": {"Xlink0": 0x300, "Xlink1": 0x308, "Xlink2": 0x310},
    "Nest_Alink_BW": {"Alink0": 0x400, "Alink1": 0x408, "Alink2": 0x410},
}
_MCS = ("RD_DISP_PORT01", "WR_DISP_PORT01", "RD_DISP_PORT23", "WR_DISP_PORT23")
POWER9_UNITS = {
    f"nest_mcs{pair}_imc": {f"PM_MCS{pair}_128B_{n}": at for n, at in zip(_MCS, ats, strict=True)}
    for pair, ats in (("01", (0xD0, 0xD8, 0xF0, 0xF8)), ("23", (0x50, 0x58, 0x70, 0x78)))
} | {"nest_powerbus0_imc": {"PM_PB_CYC": 0x80}}


class Nest:
    """A machine, with verbs for the word at 0x118 of one of its nest PMUs."""

    def __init__(self, box, pmu):
        self.box, self.pmu = box, pmu

    def request(self, rest="cpu=0", offset=0x118):
        return f"{self.pmu}/config={offset}/ {rest}"

    def open(self, rest="cpu=0", offset=0x118):
        return self.box.open(self.request(rest, offset))

    def set(self, value, chip=0, offset=0x118):
        self.box.write(f"hw/{self.pmu}/ctl/set", f"chip={chip} offset={offset} value={value}")

    @property
    def mask(self):
        return sysfs(self.box, f"{self.pmu}/cpumask").strip()


@pytest.fixture(params=UNITS)
def nest(request, boot):
    box = boot(machine=request.param)
    box.spawn(100, cpu=0)
    return Nest(box, UNITS[request.param])


@pytest.fixture
def power8(boot):
    return Nest(boot(machine="power8"), UNITS["power8"])


@pytest.fixture
def four_chip_imc(boot, machine_file):
    path = machine_file('extends = "power9"\ntopology = { cpus = 128, sockets = 4 }')
    return Nest(boot(machine=path), UNITS["power9"])


def test_each_unit_says_that_it_has_registered(power8):
    assert logged(power8.box) == [
        f"{unit} performance monitor hardware support registered" for unit in POWER8_UNITS
    ]
    assert len({sysfs(power8.box, f"{unit}/type") for unit in POWER8_UNITS}) == 5


def test_a_unit_that_fails_to_register_is_absent(boot):
    box = boot(machine="power8", set=["faults=call=register pmu=Nest_Xlink_BW errno=EBUSY"])

    assert POWER8_UNITS.keys() - set(box.listdir("sys/devices")) == {"Nest_Xlink_BW"}
    assert [line for line in logged(box) if "Xlink" in line] == [
        "Nest_Xlink_BW: registration failed: EBUSY: a rule in faults makes this register fail"
    ]


def test_the_2015_driver_takes_32_units(boot, machine_file):
    box = boot(machine=machine_file('[[pmu]]\nname = "n"\ndriver = "nest"\ninstances = 33'))

    assert sum(name.startswith("n_") for name in box.listdir("sys/devices")) == 32


def test_counter_memory_is_at_most_16_large_pages(changed):
    with pytest.raises(StartError, match="region_size is past the limit of 1048576"):
        changed("generic", nest_mem="region_size = 0x100008")


def test_units_must_agree_on_the_memory_that_they_share(changed):
    with pytest.raises(StartError, match="region_size must be as for"):
        changed("power8", Nest_Xlink_BW="region_size = 0x1000")


def test_power8_shows_the_2015_files(power8):
    for unit, events in POWER8_UNITS.items():
        expected = {}
        for name, offset in events.items():
            expected |= {name: f"event={offset:#x}", f"{name}.scale": "1.2207e-4"}
            expected[f"{name}.unit"] = "MiB"
        assert sysfs_files(power8.box, f"{unit}/events") == expected
        assert sysfs_files(power8.box, f"{unit}/format") == {"event": "config:0-20"}
        assert sysfs(power8.box, f"{unit}/cpumask") == "0,32,64,96\n"


def test_power9_shows_the_imc_files(boot):
    box = boot(machine="power9")

    for unit, events in POWER9_UNITS.items():
        expected = {name: f"event={offset:#x}" for name, offset in events.items()}
        assert sysfs_files(box, f"{unit}/events") == expected | {
            f"{n}.scale": "256" for n in events
        }
        assert sysfs_files(box, f"{unit}/format") == {
            "event": "config:0-61",
            "offset": "config:0-31",
            "rvalue": "config:32",
            "mode": "config:33-40",
        }


# Opening


@pytest.mark.parametrize(
    ("rest", "code", "reason"),
    [
        ("cpu=0 type=99", ENOENT, "type 99"),
        ("pid=100 exclude_user sample_period=1000", EINVAL, "cannot sample"),
        ("cpu=0 sample_freq=10", EINVAL, "cannot sample"),
        *(
            (f"cpu=0 exclude_{who}", EINVAL, f"exclude_{who}")
            for who in ("user", "kernel", "hv", "idle", "host", "guest")
        ),
        ("pid=100 config=0x11c", EINVAL, "give cpu="),
        ("pid=100 cpu=0 config=0x11c", EINVAL, "aligned"),
        ("pid=100 cpu=0", EINVAL, "not for a task"),
        ("cpu=0 cgroup=/", EINVAL, "not for a task"),
    ],
)
def test_the_first_failing_check_decides(nest, rest, code, reason):
    with fails_with(code, reason):
        nest.open(rest)


@pytest.mark.parametrize(("rules", "expected"), [("2015", EINVAL), ("imc", ENODEV)])
def test_imc_checks_excludes_after_the_chips_memory(changed, rules, expected):
    nest = Nest(changed("generic", nest_mem=f'rules = "{rules}"\nchips = 0'), "nest_mem")

    assert outcome(nest.box, nest.request()) == ENODEV
    assert outcome(nest.box, nest.request("cpu=0 exclude_user")) == expected


@pytest.mark.parametrize("machine", ["generic", "power8"])
def test_an_offset_must_be_an_aligned_word_of_the_region(boot, machine):
    nest = Nest(boot(machine=machine), UNITS[machine])
    good, bad = (0x118, 0x10118, 0x7FFF8, 0x100000118), (0x80000, 0x1FFFFF, 0x11C, 0xFFFC)

    results = [outcome(nest.box, nest.request(offset=offset)) for offset in good + bad]

    assert results == [OPENS] * 4 + [EINVAL] * 4


def test_power9_has_the_smaller_region(four_chip_imc):
    nest = four_chip_imc

    assert outcome(nest.box, nest.request(offset=0x3FFF8)) == OPENS
    assert outcome(nest.box, nest.request(offset=0x40000)) == EINVAL


def test_an_event_is_bound_to_the_low_32_bits_of_its_config(nest):
    events = [nest.open(offset=offset) for offset in (0x100000118, 0x10118)]

    nest.set(5)
    nest.set(9, offset=0x10118)

    assert [event.value for event in events] == [5, 9]


def test_any_unit_can_read_any_word_of_its_cpus_chip(power8):
    events = [power8.box.open(f"Nest_Xlink_BW/event=0x118/ cpu={cpu}") for cpu in (0, 32)]

    power8.set(7, chip=1)

    assert [event.value for event in events] == [0, 7]


def test_opening_on_every_cpu_of_a_chip_counts_32_times(boot):
    box = boot(machine="power8", rate=["Nest_MCS_Read_BW/MCS_00/=1000000"])
    events = [box.open(f"Nest_MCS_Read_BW/MCS_00/ cpu={cpu}") for cpu in range(32)]

    box.advance("1s")

    assert [event.status["cpu"] for event in events] == list(range(32))
    assert {event.count() for event in events} == {(10**6, 10**9, 10**9)}


def test_an_imc_engine_runs_from_its_first_open_to_its_last_close(boot):
    box = boot(machine="power9", rate=["nest_mcs01_imc/event=0x118/=1000"])
    nest = Nest(box, UNITS["power9"])
    box.advance("1s")
    first, second = nest.open("cpu=32"), box.open("nest_powerbus0_imc/PM_PB_CYC/ cpu=33")
    engines = box.text("hw/nest_mcs01_imc/engines")

    for event in (first, second):
        box.advance("1s")
        event.close()
    box.advance("1s")

    assert engines == "chip=0 running=0 events=0\nchip=1 running=1 events=2\n"
    assert int.from_bytes(box.bytes("hw/nest_mcs01_imc/chip1")[0x118:0x120]) == 2000


def test_firmware_can_refuse_to_start_an_engine(four_chip_imc):
    nest = four_chip_imc
    nest.open("cpu=0")

    nest.box.write("faults", "call=engine errno=EBUSY times=1\ncall=engine times=1")

    results = [outcome(nest.box, nest.request(f"cpu={cpu}")) for cpu in (0, 32, 32, 32)]
    assert results == [OPENS, EBUSY, EIO, OPENS]


# Counting


def test_words_are_big_endian(nest):
    nest.set(258)

    assert nest.box.bytes(f"hw/{nest.pmu}/chip0")[0x118:0x120].hex(" ") == "00 00 00 00 00 00 01 02"


@pytest.mark.parametrize(
    ("machine", "setting", "counts"),
    [
        ("generic", "", [0, 500, 800, 800, 800, 900]),
        ("power8", "", [0, 500, 800, 800, 800, 900]),
        ("power9", "", [0, 500, 800, 800, 800, 900]),
        ("generic", "update_on_stop = false", [0, 500, 500, 500, 500, 600]),
        ("power8", "update_on_stop = false", [0, 500, 500, 500, 500, 600]),
    ],
)
def test_disabling_keeps_what_accrued_unless_the_defect_is_on(changed, machine, setting, counts):
    nest = Nest(changed(machine, **{UNITS[machine]: setting}), UNITS[machine])
    event, seen = nest.open("cpu=0 disabled"), []
    words = (1000, 1500, 1800, 4000, 5000, 5100)

    for word, step in zip(words, ("enable", "", "disable", "", "enable", ""), strict=True):
        nest.set(word)
        if step:
            event.ctl(step)
        seen.append(event.value)

    assert seen == counts
    assert event.truth == 900


@pytest.mark.parametrize(
    ("words", "count"),
    [([2**64 - 16, 0x10], 32), ([1000, 0], 2**64 - 1000), ([1000, 0, 1007], 7)],
)
def test_deltas_and_the_count_wrap_at_64_bits(nest, words, count):
    nest.set(words[0])
    event = nest.open()

    for word in words[1:]:
        nest.set(word)
        value = event.value

    assert value == count


def test_events_on_one_word_are_independent(nest):
    early = nest.open()
    nest.set(100)
    late = nest.open()
    nest.set(130)
    early.ctl("reset")
    nest.set(135)

    assert (early.value, late.value) == (5, 35)


# Hotplug


def masks_through_the_example(nest):
    masks = [nest.mask]
    for cpus, online in (([5], False), ([32], False), ([32], True), (range(96, 128), False)):
        for cpu in cpus:
            nest.box.set_online(cpu, online)
        masks.append(nest.mask)
    nest.box.set_online(100, True)
    return [*masks, nest.mask]


def test_the_2015_collector_is_the_next_cpu_up_and_hands_back(power8):
    assert masks_through_the_example(power8) == [
        *["0,32,64,96"] * 2,
        "0,33,64,96",
        "0,32,64,96",
        "0,32,64",
        "0,32,64,100",
    ]
    assert sysfs(power8.box, "Nest_Alink_BW/cpumask") == "0,32,64,100\n"


def test_the_imc_collector_is_the_highest_cpu_and_stays(four_chip_imc):
    assert masks_through_the_example(four_chip_imc) == [
        *["0,32,64,96"] * 2,
        *["0,63-64,96"] * 2,
        "0,63-64",
        "0,63-64,100",
    ]


def test_when_the_highest_cpu_leaves_imc_takes_the_lowest(four_chip_imc):
    four_chip_imc.box.set_online(32, False)
    four_chip_imc.box.set_online(63, False)

    assert four_chip_imc.mask == "0,33,64,96"


def test_with_no_higher_cpu_a_lower_one_takes_over(boot):
    nest = Nest(boot(), "nest_mem")
    for cpu, online in ((0, 0), (1, 0), (2, 0), (1, 1), (1, 0), (2, 1), (2, 0)):
        nest.box.set_online(cpu, online)

    assert nest.mask == "3"
    nest.box.set_online(0, True)
    assert nest.mask == "0"


def test_events_move_with_the_collector_and_a_disabled_one_wakes(nest):
    counting, disabled, bystander = nest.open(), nest.open("cpu=0 disabled"), nest.open("cpu=2")
    nest.set(100)

    nest.box.set_online(0, False)
    nest.box.set_online(2, False)
    nest.set(150)

    assert counting.status["cpu"] == int(nest.mask.split(",")[0].split("-")[0]) != 0
    assert (counting.value, disabled.value, bystander.value) == (150, 50, 100)
    assert bystander.status["cpu"] == 2


def test_a_move_loses_what_a_disable_would(changed):
    nest = Nest(changed("generic", nest_mem="update_on_stop = false"), "nest_mem")
    event = nest.open()
    nest.set(100)

    nest.box.set_online(0, False)
    nest.set(150)

    assert (event.value, event.truth) == (50, 150)


def test_a_chip_with_no_cpu_stops_its_engine(boot):
    nest = Nest(boot(machine="power9", cpus=2), UNITS["power9"])
    event = nest.open("cpu=1")

    nest.box.set_online(1, False)

    assert "chip=1 running=0 events=0" in nest.box.text(f"hw/{nest.pmu}/engines")
    event.close()


# The core PMU


@pytest.mark.parametrize("machine", ["power8", "power9"])
def test_the_pmc_field_ties_a_core_event_to_one_counter(boot, machine):
    box = boot(machine=machine)
    misses = box.open("branch-misses cpu=0")

    assert misses.status["counter"] == 3
    assert outcome(box, f"iTLB-load-misses cpu=0 group={misses}") == EINVAL
    assert outcome(box, "r70000 cpu=0") == EINVAL

"""Machines as a whole: PMUs that give way to a user's, sysfs's order, and the newer machines."""

import os
from errno import EINVAL, ENOENT, EOPNOTSUPP
from pathlib import Path

import pytest

from perffs.config import machine as machines
from perffs.errors import StartError
from tests.machines.support import OPENS, group_outcome, outcome, sysfs
from tests.support.commands import missing, perffs
from tests.support.machine import fails_with

BUS = "sys/bus/event_source/devices"
COUNTING = 'driver = "counting"'
CPU = '[[pmu]]\nname = "cpu"\n'


def test_a_users_pmu_replaces_an_optional_one_of_its_name(changed):
    box = changed("intel-skylake", msr=COUNTING, uncore_cha_0=COUNTING)

    assert box.listdir("sys/devices/msr") == ["perf_event_mux_interval_ms", "type"]
    assert [name for name in box.listdir(BUS) if "cha" in name] == ["uncore_cha_0"]


def test_a_users_pmu_gets_the_type_that_it_would_without_the_optional_ones(changed):
    box = changed("intel-skylake", stated=f"{COUNTING}\ntype = 7", first=COUNTING, second=COUNTING)
    types = {name: int(sysfs(box, f"{name}/type")) for name in box.listdir(BUS)}

    assert [types[name] for name in ("first", "stated", "second", "power")] == [6, 7, 8, 9]
    assert len(set(types.values())) == len(types)
    assert outcome(box, "msr/tsc/ cpu=0") == OPENS


def test_an_optional_pmu_can_be_changed_like_any_other(changed):
    box = changed("intel-skylake", uncore_upi="counters = 1")

    assert group_outcome(box, "uncore_upi_2/event=1/", "uncore_upi_2/event=2/") == EINVAL


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('features = { "attr.buildid" = true }', "features: .*did you mean 'attr.build_id'"),
        ('features = { attr.build_id = "yes" }', "features: attr.build_id: expected true or false"),
        (CPU + 'rules = "intl"', r"pmu\[0\].rules: .*did you mean 'intel'"),
        (CPU + "min_period = []", "did you mean 'min_periods'"),
        (CPU + "min_periods = [{ perod = 1 }]", "did you mean 'period'"),
        (CPU + "rates = { cycels = 1 }", r"pmu\[0\].*cycels.*did you mean"),
        ('[[pmu]]\nname = "cpu0"', r"pmu\[0\]: .* no PMU 'cpu0'; did you mean 'cpu'"),
        (CPU + "helpers = [{ helper = 1 }]", r'pmu\[0\].helpers: it needs rules = "intel"'),
        (CPU + "alternatives = [[1, 2]]", 'it needs rules = "power8" or "power9", but cpu has'),
        (CPU + "extra_registers = [{ registers = [] }]", "registers: .* that is not empty"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_nearest_name(boot, machine_file, text, message):
    path = machine_file(f'extends = "generic"\n{text}\n')

    with pytest.raises(StartError, match=f"{path.name}: .*{message}"):
        boot(machine=path)


@pytest.mark.parametrize(
    ("entries", "doubt"),
    [
        ("{ mask = 0xff, codes = [0x1c0] }", "[0]: the code 0x1c0 has bits outside the mask 0xff"),
        ("{ codes = [], general = [1] }", "[0]: codes is empty"),
        ("{ codes = [1], leader = 2, general = [1] }", "[0]: an event with a leader takes no"),
        ("{ codes = [1], narrows = true, pair = true }", "[0]: an entry that narrows cannot"),
        ("{ general = [0] }, { precise_ip = 1 }", "[1]: constraints[0] comes first"),
        ('{ mask = 0xff, codes = ["1-9"] }, { codes = [0x102] }', "[1]: constraints[0] comes"),
    ],
)
def test_a_constraint_without_effect_gets_a_warning(changed, entries, doubt):
    box = changed("generic", cpu=f"constraints = [{entries}]")

    (warning,) = box.system.warnings
    assert f"cpu: constraints{doubt}" in warning


@pytest.mark.parametrize("name", machines.builtin_names())
def test_every_rule_of_a_built_in_machine_has_an_effect(name):
    assert machines.load(machines.find(name)).warnings() == []


def test_an_event_that_is_left_no_counter_is_told_by_which_constraint(changed):
    box = changed("generic", cpu="constraints = [{ codes = [1] }, { codes = [2], general = [4] }]")

    with fails_with(EINVAL, "it has 4 general ones, and its machine file's constraints[1] leaves"):
        box.open("r2 cpu=0")


def test_the_frozen_sample_of_model_rules_keeps_its_meaning(boot):
    box = boot(machine=Path(__file__).with_name("format1-model-rules.toml"))
    box.spawn(100, cpu=0)
    plain, filtered = box.open("r10 cpu=0"), box.open("cpu/event=0x20,filter=1/ cpu=0")
    precise = box.open("cycles:ppp sample_period=1000000000 cpu=0")

    box.advance("1s")

    assert (plain.value, filtered.value, precise.status["counter"]) == (16, 33, 1)
    for refused in ("r10 sample_period=31", "cpu/event=0x20,filter=0x10/", "free/config=2/"):
        assert outcome(box, f"{refused} cpu=0") == EINVAL
    assert outcome(box, "cycles build_id cpu=0") == EINVAL
    assert outcome(box, "box/config=1/ sample_period=9 cpu=0") == EOPNOTSUPP


def test_directories_list_in_the_order_of_this_hosts_sysfs(changed):
    host = Path("/", BUS)
    if not host.is_dir():
        missing("a kernel with perf_event")
    names = os.listdir(host)
    box = changed("ia64", **dict.fromkeys(sorted(names), COUNTING))

    assert list(box.files.resolve(BUS).directory().names()) == names


def test_a_program_finds_cpu_core_before_cpu_atom():
    listed = perffs("run", "--machine", "intel-hybrid", "--", "ls", "-U", f"/{BUS}").stdout.split()

    assert listed.index("cpu_core") < listed.index("cpu_atom")


@pytest.mark.parametrize("pmu", ["amd_l3", "amd_df", "amd_umc_0"])
def test_amds_uncore_refuses_sampling_after_its_other_checks(boot, pmu):
    box = boot(machine="amd-zen4")

    assert outcome(box, f"{pmu}/event=4/ cpu=0 sample_period=1000") == EOPNOTSUPP
    assert outcome(box, f"{pmu}/event=4/u cpu=0 sample_period=1000") == EINVAL


def test_a_virtual_machine_has_software_events_and_the_tsc_only(boot):
    box = boot(machine="vm-no-pmu")

    for event in ("cycles", "L1-dcache-loads", "r3c"):
        assert outcome(box, f"{event} cpu=0") == ENOENT
    for event in ("cpu-clock", "msr/tsc/"):
        assert outcome(box, f"{event} cpu=0") == OPENS


def test_each_kind_of_arm_core_counts_only_its_own_time(boot):
    box = boot(machine="arm-biglittle")
    box.spawn(100, cpu=0)
    spellings = ("cycles", "armv8_pmuv3_0/cycles/", "armv8_pmuv3_1/cycles/")
    plain, small, big = (box.open(f"{event} pid=100") for event in spellings)

    box.advance("3ms")
    box.write("tasks/100/cpu", 4)
    box.advance("7ms")

    assert [event.ms() for event in (plain, small, big)] == [(10, 7), (10, 3), (10, 7)]
    assert group_outcome(box, *spellings[1:], target="pid=100") == EINVAL

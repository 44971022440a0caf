"""Machine files: the frozen sample, extends, spellings from real sysfs trees, and mistakes."""

from errno import E2BIG, EINVAL, ENODEV, ENOENT
from pathlib import Path
from typing import get_args

import pytest

from perffs.config import machine as machines
from perffs.config.pmus import AnyPmuSpec
from perffs.errors import StartError
from tests.machines.support import OPENS, outcome, sysfs
from tests.support.machine import fails_with

FROZEN = Path(__file__).with_name("format1.toml")


def test_the_frozen_samples_use_every_driver():
    used = {
        type(pmu) for path in FROZEN.parent.glob("format1*.toml") for pmu in machines.load(path).pmu
    }

    assert used == set(get_args(AnyPmuSpec))


def test_a_file_of_format_1_still_counts_the_same(boot):
    box = boot(machine=FROZEN)
    box.spawn(100, cpu=0)
    box.spawn(101, cpu=4)
    expected = {
        "task-clock pid=100": 10**9,
        "big/cycles/ pid=100": 10**9,
        "big/odd/ pid=100": 100,
        "little/cpu_cycles/ pid=101": 10**9,
        "box_0/read/ cpu=3": 2000,
        "box_1/read/ cpu=3": 3000,
        "msr/config=1/ pid=100": 400,
        "mesh/config=1/ cpu=7": 500,
        "power/energy-ram/ cpu=0": 2**32,
        "nest/read/ cpu=0": 600,
        "r40 pid=100": 700,
        "rb0000 pid=100 sample_freq=10": 10**9,
    }
    events = {request: box.open(request) for request in expected}

    box.advance("1s")

    assert {request: event.value for request, event in events.items()} == expected
    assert outcome(box, "nest/read/ cpu=1") == ENODEV
    assert outcome(box, "kprobe/config=0/ cpu=0") == ENOENT


def test_a_file_of_format_1_still_shows_the_same(boot):
    box = boot(machine=FROZEN)
    expected = {
        "big/events/odd.unit": b"Hz",
        "big/deep/er": b"text\n",
        "big/blob": b"\0\xff",
        "big/perf_event_mux_interval_ms": b"20\n",
        "little/type": b"6\n",
        "box_0/type": b"7\n",
        "box_1/type": b"8\n",
        "software/type": b"1\n",
        "power/cpumask": b"2-3\n",
        "system/cpu/cpu2/topology/thread_siblings_list": b"0,2\n",
    }

    assert {path: box.bytes(f"sys/devices/{path}") for path in expected} == expected
    assert box.listdir("sys/devices/big/empty") == []


def test_extending_merges_pmus_by_name_and_keeps_their_types(boot, changed):
    box = changed(
        "power8", mine='driver = "counting"', Nest_Xlink_BW='events = { Xlink3 = "event=0x318" }'
    )

    assert sysfs(box, "Nest_Xlink_BW/type") == sysfs(boot(machine="power8"), "Nest_Xlink_BW/type")
    assert outcome(box, "Nest_Xlink_BW/Xlink0/ cpu=0") == OPENS
    assert outcome(box, "Nest_Xlink_BW/Xlink3/ cpu=0") == OPENS
    assert outcome(box, "mine/config=1/ cpu=0") == OPENS


def test_extending_can_change_every_instance(changed):
    box = changed("intel-skylake", uncore_imc="instances = 8")

    assert sysfs(box, "uncore_imc_7/type") == "20\n"


def test_a_counting_pmu_follows_tasks_and_never_samples(changed):
    box = changed("generic", mine='driver = "counting"\ninstances = 2')
    box.spawn(100, cpu=0, kernel=0.5, rates={"mine/config=1/": 800})
    events = [box.open("mine_1/config=1/u pid=100") for _ in range(40)]
    idle = box.open("mine_1/config=1/ cpu=1")

    box.advance("1s")

    assert {event.value for event in events} == {400}
    assert idle.value == 0
    assert outcome(box, "mine_0/config=1/ pid=100 sample_period=1") == EINVAL


@pytest.fixture
def encode(changed):
    def with_strings(formats, terms, alias=None):
        fields = ", ".join(f'{name} = "{bits}"' for name, bits in formats.items())
        events = f'events = {{ Mixed-Case_1 = "{alias}" }}' if alias else ""
        box = changed("generic", p=f'driver = "counting"\nformat = {{ {fields} }}\n{events}')
        attr = box.open(f"p/{terms}/ cpu=0").attr
        return {word: attr[word] for word in attr if word.startswith("config") and attr[word]}

    return with_strings


@pytest.mark.parametrize(
    ("spelling", "width", "bits"),
    [
        ("config:18", 1, 1 << 18),
        ("config1:0-0", 1, 1),
        ("config:29-29", 1, 1 << 29),
        ("config:0-7,32-35", 12, 0xF000000FF),
        ("config:0-7,32-35,59-60", 14, 0x1800000F000000FF),
        ("config:0-7,21", 9, 0x2000FF),
        ("config:8-15,32-43,45-55", 31, 0xFFEFFF0000FF00),
        ("config:8-15,40-47", 16, 0xFF000000FF00),
        ("config3:0-11", 12, 0xFFF),
        ("config1:1,6-10,44", 7, 0x1000000007C2),
        *((f"config{word}:0-63", 64, 2**64 - 1) for word in ("", 1, 2, 3)),
    ],
)
def test_a_field_takes_values_up_to_its_width(encode, spelling, width, bits):
    assert encode({"f": spelling}, f"f={2**width - 1}") == {spelling.partition(":")[0]: bits}
    with fails_with(EINVAL, "too wide for p's f" if width < 64 else "f must be from 0"):
        encode({"f": spelling}, f"f={2**width}")


def test_a_field_of_a_newer_attr_loads_and_is_refused_on_use(encode):
    with fails_with(E2BIG, "config4"):
        encode({"f": "config4:0-63"}, "f=1")


X86 = {"event": "config:0-7,32-35", "umask": "config:8-15", "inv": "config:23"}
X86 |= {"cmask": "config:24-31", "ldlat": "config1:0-15"}
POWER = {"event": "config:0-51", "pmcxsel": "config:0-7", "unit": "config:12-15"}
HV = {"domain": "config:0-3", "offset": "config:32-63", "lpar": "config1:0-15"}
HV |= dict.fromkeys(("core", "chip", "vcpu"), "config:16-31")
CMN = {"type": "config:0-15", "eventid": "config:16-26", "wp_dev_sel": "config:48-50"}
CMN |= {"wp_val": "config1:0-63", "wp_mask": "config2:0-63"}


@pytest.mark.parametrize(
    ("formats", "alias", "given", "words"),
    [
        (X86, "event=0x0011,umask=0x0", "", {"config": 0x11}),
        (X86, "event=0xcd,umask=0x1,ldlat=3", "", {"config": 0x1CD, "config1": 3}),
        (X86, "event=0x423,inv,cmask=0x3", "", {"config": 0x403800023}),
        (X86, "event=0x120,umask=0x01", "", {"config": 0x100000120}),
        (X86, "config=0x1234", "", {"config": 0x1234}),
        (POWER, "event=0x34340401e0", "", {"config": 0x34340401E0}),
        (POWER, "event=0x100", ",pmcxsel=2,unit=3", {"config": 0x3102}),
        (HV, "domain=?,offset=0xe0,core=?,lpar=0x0", ",domain=2,core=3", {"config": 0xE000030002}),
        (HV, "domain=1,offset=0,chip=?,lpar=0x0", ",chip=1", {"config": 0x10001}),
        (
            {"source": "config:5-8", "event": "config:0-4"},
            "source=?,event=0x3",
            ",source=1",
            {"config": 0x23},
        ),
        ({"csource": "config:0-7"}, "csource=0x01", "", {"config": 1}),
        (
            CMN,
            "type=0x7770,eventid=0x0,wp_dev_sel=?,wp_val=?,wp_mask=?",
            ",wp_dev_sel=1,wp_val=2,wp_mask=3",
            {"config": 1 << 48 | 0x7770, "config1": 2, "config2": 3},
        ),
        ({"umask": "config:8-15,32-43,45-55"}, "umask=0x1ffffff", "", {"config": 0x3EFFF0000FF00}),
    ],
)
def test_an_alias_encodes(encode, formats, alias, given, words):
    assert encode(formats, f"mixed-case_1{given}", alias) == words


def test_a_missing_parameter_is_named(encode):
    with fails_with(EINVAL, "parameter core"):
        encode(HV, "Mixed-Case_1,domain=2", "domain=?,offset=0xe0,core=?")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('driver = "uncor"', r"pmu\[0\].driver: .*did you mean 'uncore'"),
        ('driver = "counting"\ncounters = 2', "unknown key 'counters'"),
        ('driver = "counting"\ntype = 42', "p and nest_mem|nest_mem and p both have type 42"),
        ('driver = "uncore"\ncpumask = "0,24"', "cpumask: there is no CPU 24"),
        ('driver = "counting"\ninstances = 1024', "PMUs is past the limit"),
        ('driver = "counting"\nformat.e = "config:7-0"', r"format\.e: "),
        ('driver = "counting"\nevents.e = "event=zz"', r"events\.e: "),
        ('driver = "counting"\nfiles.type = "1"', "already has"),
        ('driver = "counting"\nfiles = { "a/b" = "", a = "" }', "already has"),
        ('driver = "counting"\nfiles = { "../a" = "" }', "cannot be a path"),
        ('driver = "counting"\nhex_files.a = "0g"', "hex digits"),
        ('driver = "cpu"\nconstraints = [{ codes = ["9-1"] }]', "end of a range"),
        ('driver = "cpu"\nconstraints = [{ codes = [1], fixed = 0 }]', r"\[0\].fixed: .*counter 0"),
        ('driver = "cpu"\ngeneric.cycle = 1', "did you mean 'cycles'"),
        ('driver = "nest"\nrules = "imc"\nupdate_on_stop = false', "2015"),
        ('driver = "cpum_sf"\nmin_rate = 5\nmax_rate = 4', "above max_rate"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it(changed, keys, message):
    with pytest.raises(StartError, match=message):
        changed("generic", p=keys)


def test_the_empty_file_that_a_failed_capture_leaves_is_refused(boot, machine_file):
    with pytest.raises(StartError, match="the file is empty"):
        boot(machine=machine_file(""))

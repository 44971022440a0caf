"""intel-skylake, intel-hybrid and amd-zen4, against Linux 6.12's arch/x86/events."""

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
from tests.support.machine import MS, fails_with

JOULE = 2**32


@pytest.fixture
def skylake(boot):
    box = boot(machine="intel-skylake")
    box.spawn(100, cpu=0)
    return box


@pytest.fixture
def hybrid(boot):
    box = boot(machine="intel-hybrid")
    box.spawn(100, cpu=0)
    return box


@pytest.fixture
def zen(boot):
    return boot(machine="amd-zen4")


GENERIC = {
    "cpu-cycles": ("event=0x3c", "event=0x76"),
    "instructions": ("event=0xc0", "event=0xc0"),
    "cache-references": ("event=0x2e,umask=0x4f", "event=0x60,umask=0xff"),
    "cache-misses": ("event=0x2e,umask=0x41", "event=0x64,umask=0x09"),
    "branch-instructions": ("event=0xc4", "event=0xc2"),
    "branch-misses": ("event=0xc5", "event=0xc3"),
    "bus-cycles": ("event=0x3c,umask=0x01", None),
    "stalled-cycles-frontend": (None, "event=0xa9"),
    "stalled-cycles-backend": (None, None),
    "ref-cycles": ("event=0x00,umask=0x03", "event=0x120,umask=0x01"),
}
# intel_pmu_ref_cycles_ext, since Golden Cove.
NEW_REF_CYCLES = {"ref-cycles": ("event=0x3c,umask=0x01", None)}


@pytest.mark.parametrize(
    ("machine", "pmu", "cpu", "column"),
    [
        ("intel-skylake", "cpu", 0, 0),
        ("intel-hybrid", "cpu_core", 0, 0),
        ("intel-hybrid", "cpu_atom", 16, 0),
        ("intel-sapphirerapids", "cpu", 0, 0),
        ("amd-zen4", "cpu", 0, 1),
    ],
)
def test_a_generic_event_has_a_file_and_opens_or_has_neither(boot, machine, pmu, cpu, column):
    box = boot(machine=machine)
    files = sysfs_files(box, f"{pmu}/events")

    newer = machine in ("intel-hybrid", "intel-sapphirerapids")
    for name, row in (GENERIC | NEW_REF_CYCLES if newer else GENERIC).items():
        assert files.get(name) == row[column]
        assert outcome(box, f"{name} cpu={cpu}") == (OPENS if row[column] else ENOENT)
    assert outcome(box, f"cycles config=10 cpu={cpu}") == EINVAL


@pytest.mark.parametrize(
    ("machine", "event", "expected"),
    [
        ("intel-skylake", "L1-dcache-load-misses", OPENS),
        ("intel-skylake", "node-stores", OPENS),
        ("intel-skylake", "L1-icache-loads", ENOENT),
        ("intel-skylake", "iTLB-stores", EINVAL),
        ("intel-hybrid", "iTLB-loads", EINVAL),
        ("amd-zen4", "L1-dcache-prefetches", OPENS),
        ("amd-zen4", "LLC-loads", ENOENT),
    ],
)
def test_cache_events_exist_where_the_real_machine_has_them(boot, machine, event, expected):
    assert outcome(boot(machine=machine), f"{event} cpu=0") == expected


def test_every_spelling_of_an_event_has_one_rate(skylake):
    skylake.write("tasks/100/rates", "mem-stores 7000\nLLC-load-misses 30\nLLC-loads 500")
    same = ["L1-dcache-stores", "r82d0", "cpu/event=0xd0,umask=0x82/"]
    events = [skylake.open(f"{name} pid=100") for name in same]
    misses = skylake.open("cpu/event=0xb7,umask=1,offcore_rsp=0x3ffc020001/ pid=100")

    skylake.advance("1s")

    assert [event.value for event in events] == [7000] * 3
    assert misses.value == 30


def test_skylake_shows_its_core_pmu(skylake):
    assert sysfs(skylake, "cpu/type") == "4\n"
    assert sysfs(skylake, "cpu/rdpmc") == "1\n"
    assert not {"cpus", "cpumask"} & set(skylake.listdir("sys/devices/cpu"))
    assert sysfs_files(skylake, "cpu/caps") == {
        "pmu_name": "skylake",
        "max_precise": "3",
        "branches": "32",
    }
    assert sysfs_files(skylake, "cpu/format") == {
        "event": "config:0-7",
        "umask": "config:8-15",
        "edge": "config:18",
        "pc": "config:19",
        "any": "config:21",
        "inv": "config:23",
        "cmask": "config:24-31",
        "in_tx": "config:32",
        "in_tx_cp": "config:33",
        "offcore_rsp": "config1:0-63",
        "ldlat": "config1:0-15",
        "frontend": "config1:0-23",
    }
    assert (
        sysfs_files(skylake, "cpu/events").items()
        >= {
            "mem-loads": "event=0xcd,umask=0x1,ldlat=3",
            "mem-stores": "event=0xd0,umask=0x82",
            "topdown-slots-issued": "event=0xe,umask=0x1",
            "topdown-total-slots": "event=0x3c,umask=0x0,any=1",
            "topdown-total-slots.scale": "2",
            "tx-start": "event=0xc9,umask=0x1",
            "tx-commit": "event=0xc9,umask=0x2",
            "tx-abort": "event=0xc9,umask=0x4",
            "cycles-t": "event=0x3c,in_tx=1",
            "cycles-ct": "event=0x3c,in_tx=1,in_tx_cp=1",
        }.items()
    )


def test_skylake_encodes_terms_and_aliases(skylake):
    loads = skylake.open("cpu/mem-loads/ pid=100").attr

    assert skylake.open("cpu/event=0x0e,umask=1,inv,cmask=1/ pid=100").attr["config"] == 0x180010E
    assert (loads["config"], loads["config1"]) == (0x1CD, 3)


@pytest.mark.parametrize(
    ("event", "first", "room"),
    [
        ("r00c0", "fixed0", 9),
        ("r003c", "fixed1", 9),
        ("r0300", "fixed2", 1),
        ("r01c0", 1, 1),
        *((f"r05{code}", 0, 4) for code in ("c6", "cd", "d0", "d1", "d2")),
        ("cpu/cycles-ct/", 2, 1),
        ("r00c5", 0, 8),
        *((f"cpu/event=0x3c,{term}/", 0, 8) for term in ("edge", "inv", "cmask=1", "in_tx")),
    ],
)
def test_an_event_takes_only_its_own_counters_with_smt_off(changed, event, first, room):
    box = changed("intel-skylake", cpu="counters = 8")
    alone = box.open(f"{event} cpu=1")

    assert alone.status["counter"] == first
    assert_last_breaks_the_group(box, *[event] * (room + 1))


def test_three_fixed_and_four_general_events_fill_a_group(skylake):
    assert_last_breaks_the_group(
        skylake, "cycles", "instructions", "ref-cycles", *["branch-misses"] * 5
    )


def test_five_cycles_events_fit_and_six_do_not(skylake):
    assert_last_breaks_the_group(skylake, *["cycles"] * 6)


def test_two_ref_cycles_events_alternate(skylake):
    events = [skylake.open("ref-cycles pid=100") for _ in range(2)]

    skylake.advance("80ms")

    assert [event.ms() for event in events] == [(80, 40)] * 2


def test_a_constrained_event_displaces_one_that_can_go_elsewhere(skylake):
    group = fill_group(skylake, "branch-misses", "branch-misses", "r01c0")

    assert [event.status["counter"] for event in group] == [0, 2, 1]


def test_precise_events_must_sample_and_be_within_the_cap(skylake, zen):
    assert outcome(skylake, "cycles:ppp pid=100 sample_period=100000") == OPENS
    assert outcome(skylake, "cycles:p pid=100") == EINVAL
    assert outcome(zen, "cycles:ppp cpu=0 sample_period=100000") == EOPNOTSUPP


def test_skylake_has_two_sockets_of_smt_cores(skylake):
    assert sysfs(skylake, "system/cpu/cpu25/topology/physical_package_id") == "1\n"
    assert sysfs(skylake, "system/cpu/cpu25/topology/thread_siblings_list") == "24-25\n"
    assert sysfs(skylake, "system/node/node1/cpulist") == "24-47\n"
    assert sysfs(skylake, "system/cpu/smt/active") == "1\n"


# Uncore


def test_each_memory_channel_is_a_pmu_whose_events_lack_a_newline(skylake):
    types = {sysfs(skylake, f"uncore_imc_{channel}/type") for channel in range(6)}
    folder = "uncore_imc_5/events"
    files = {n: sysfs(skylake, f"{folder}/{n}") for n in skylake.listdir(f"sys/devices/{folder}")}

    assert len(types) == 6
    assert sysfs(skylake, "uncore_imc_5/cpumask") == "0,24\n"
    assert sysfs(skylake, "uncore_imc_5/format/thresh") == "config:24-31\n"
    assert files == {
        "clockticks": "event=0x00,umask=0x00",
        "cas_count_read": "event=0x04,umask=0x03",
        "cas_count_write": "event=0x04,umask=0x0c",
        **{f"cas_count_{way}.scale": "6.103515625e-5" for way in ("read", "write")},
        **{f"cas_count_{way}.unit": "MiB" for way in ("read", "write")},
    }


@pytest.mark.parametrize("event", ["uncore_imc_0/cas_count_read/", "power/energy-pkg/"])
@pytest.mark.parametrize(
    "rest",
    [
        "cpu=0 sample_period=1000",
        "pid=100",
        "pid=100 cpu=0",
        "cpu=0 cgroup=/",
        *(f"cpu=0 exclude_{who}" for who in ("user", "kernel", "hv", "idle", "host", "guest")),
    ],
)
def test_a_socket_pmu_refuses_sampling_tasks_and_excludes(skylake, event, rest):
    assert outcome(skylake, f"{event} {rest}") == EINVAL


@pytest.mark.parametrize("event", ["uncore_imc_0/cas_count_read/", "power/energy-pkg/"])
def test_a_socket_event_goes_to_the_cpu_in_the_cpumask(skylake, event):
    assert [skylake.open(f"{event} cpu={cpu}").status["cpu"] for cpu in (23, 30)] == [0, 24]


def test_a_channel_has_four_general_counters_and_a_fixed_one(skylake):
    fixed, read = "uncore_imc_0/config=0xff/", "uncore_imc_0/cas_count_read/"

    assert_last_breaks_the_group(skylake, fixed, *[read] * 5)
    assert_last_breaks_the_group(skylake, fixed, fixed, target="cpu=24")
    assert "cpu=24 counter=fixed0 owner=e" in skylake.text("hw/uncore_imc_0/counters")


def test_events_of_one_socket_compete_from_whatever_cpu(skylake):
    events = [skylake.open(f"uncore_imc_0/cas_count_read/ cpu={cpu}") for cpu in range(8)]
    other_socket = skylake.open("uncore_imc_0/cas_count_read/ cpu=24")

    skylake.advance("32ms")

    assert [event.ms() for event in events] == [(32, 16)] * 8
    assert other_socket.ms() == (32, 32)


def test_a_rate_for_the_family_sets_every_channel_that_has_none_of_its_own(boot):
    rates = ["uncore_imc/cas_count_read/=16384", "uncore_imc_2/event=4,umask=3/=5"]
    box = boot(machine="intel-skylake", rate=rates)
    events = [box.open(f"uncore_imc_{channel}/cas_count_read/ cpu=24") for channel in range(6)]

    box.advance("1s")

    assert [event.value for event in events] == [16384, 16384, 5, 16384, 16384, 16384]


@pytest.mark.parametrize("event", ["uncore_imc/cas_count_read/", "power/energy-pkg/"])
def test_a_task_cannot_have_the_rate_of_a_socket(skylake, event):
    with fails_with(EINVAL, "whatever runs"):
        skylake.write("tasks/100/rates", f"{event} 5")
    with fails_with(EINVAL, "whatever runs"):
        skylake.spawn(7, rates={event: 5})


def test_socket_events_follow_the_cpumask_and_lose_nothing(boot):
    rates = ["uncore_imc/cas_count_read/=1000", f"power/energy-pkg/={JOULE}"]
    box = boot(machine="intel-skylake", rate=rates)
    events = [box.open(f"{e} cpu=24") for e in ("uncore_imc_0/cas_count_read/", "energy-pkg")]

    box.advance("1s")
    box.set_online(24, False)
    box.advance("1s")
    box.set_online(24, True)

    assert sysfs(box, "uncore_imc_0/cpumask") == sysfs(box, "power/cpumask") == "0,25\n"
    assert [(event.status["cpu"], event.value) for event in events] == [(25, 2000), (25, 2 * JOULE)]


# Energy


def test_energy_events_have_a_scale_and_a_unit(skylake):
    expected = {}
    for code, domain in enumerate(("cores", "pkg", "ram"), 1):
        expected[f"energy-{domain}"] = f"event=0x0{code}"
        expected[f"energy-{domain}.unit"] = "Joules"
        expected[f"energy-{domain}.scale"] = "2.3283064365386962890625e-10"

    assert sysfs_files(skylake, "power/events") == expected
    assert sysfs(skylake, "power/format/event") == "config:0-7\n"


@pytest.mark.parametrize("config", [0, 4, 5, 6, 0x102])
def test_an_absent_energy_domain_is_refused(skylake, config):
    assert outcome(skylake, f"power/config={config}/ cpu=0") == EINVAL


@pytest.mark.parametrize(
    ("event", "start", "end", "count"),
    [
        ("energy-pkg", 0, 16384, JOULE),
        ("energy-pkg", 0xFFFFFFF0, 0x10, 32 << 18),
        ("energy-ram", 0, 65536, JOULE),
    ],
)
def test_ticks_of_the_energy_register_are_scaled(skylake, event, start, end, count):
    skylake.write("hw/power/ctl/set", f"socket=1 event={event} value={start}")
    here, elsewhere = (skylake.open(f"{event} cpu={cpu}") for cpu in (24, 0))

    skylake.write("hw/power/ctl/set", f"socket=1 event={event} value={end}")

    assert (here.value, elsewhere.value) == (count, 0)
    assert f"socket=1 event={event} value={end:#x}\n" in skylake.text("hw/power/registers")


def test_energy_comes_in_whole_ticks_and_survives_many_wraps(skylake):
    events = [skylake.open("energy-pkg cpu=0") for _ in range(20)]

    skylake.advance("1us")
    assert events[0].value == 1 << 18  # 100 W for 1 us is 1.6 ticks
    skylake.advance(86400 * 10**9 - 1000)
    assert {event.count() for event in events} == {(8_640_000 * JOULE, *[86400 * 10**9] * 2)}


# Hybrid


def test_hybrid_has_two_core_pmus_and_none_called_cpu(hybrid):
    shared = {"event", "umask", "edge", "pc", "inv", "cmask", "offcore_rsp", "ldlat"}
    expected = {
        "type": ("4", "10"),
        "cpus": ("0-15", "16-23"),
        "caps/pmu_name": ("alderlake_hybrid",) * 2,
        "events/topdown-retiring": ("event=0x00,umask=0x80", "event=0xc2,umask=0x0"),
        "events/mem-loads": ("event=0xcd,umask=0x1,ldlat=3", "event=0xd0,umask=0x5,ldlat=3"),
        "events/mem-stores": ("event=0xcd,umask=0x2", "event=0xd0,umask=0x6"),
    }

    assert "cpu" not in hybrid.listdir("sys/bus/event_source/devices")
    for path, (core, atom) in expected.items():
        assert sysfs(hybrid, f"cpu_core/{path}") == f"{core}\n"
        assert sysfs(hybrid, f"cpu_atom/{path}") == f"{atom}\n"
    assert sysfs_files(hybrid, "cpu_core/format").keys() == shared | {"frontend"}
    assert sysfs_files(hybrid, "cpu_atom/format").keys() == shared
    assert sysfs(hybrid, "cpu_core/events/slots") == "event=0x00,umask=0x4\n"
    assert "slots" not in sysfs_files(hybrid, "cpu_atom/events")


@pytest.mark.parametrize(
    ("kind", "config", "target", "result"),
    [
        (0, 0x400000001, "cpu=0", "cpu_core"),
        (0, 0xA00000001, "cpu=16", "cpu_atom"),
        (0, 0xA00000001, "cpu=0", ENOENT),
        (0, 0x400000001, "cpu=16", ENOENT),
        (4, 0xC0, "cpu=16", ENOENT),
        (0, 1, "cpu=16", "cpu_atom"),
        (0, 1, "pid=100", "cpu_core"),
        (0, 0xB00000001, "cpu=0", ENOENT),
        (3, 0xA00000000, "cpu=16", "cpu_atom"),
    ],
)
def test_the_extended_type_picks_the_pmu(hybrid, kind, config, target, result):
    request = f"cycles type={kind} config={config} {target}"

    assert (outcome(hybrid, request) or hybrid.open(request).status["pmu"]) == result


def test_type_4_may_be_named_on_a_machine_that_is_not_hybrid(skylake):
    assert outcome(skylake, "cycles config=0x400000000 cpu=0") == OPENS


def test_a_task_event_runs_only_on_its_own_kind_of_core(hybrid):
    names = ("cycles", "cpu_core/cycles/", "cpu_atom/cycles/")
    events = [hybrid.open(f"{name} pid=100") for name in names]

    hybrid.advance("30ms")
    hybrid.write("tasks/100/cpu", 16)
    hybrid.advance("70ms")

    assert [event.ms() for event in events] == [(100, 30), (100, 30), (100, 70)]
    assert events[0].value == 2 * 30 * MS
    assert "does not cover" in events[0].status["why"]


def test_a_group_cannot_mix_the_two_kinds(hybrid):
    with fails_with(EINVAL, "two hardware PMUs"):
        fill_group(hybrid, "cpu_core/cycles/", "cpu_atom/cycles/", target="pid=100")


@pytest.mark.parametrize(
    ("event", "cpu", "room"),
    [
        ("cpu_core/slots/", 0, 1),
        *((f"cpu_core/event={code},umask=2/", 0, 4) for code in (0x01, 0x8F, 0xD0, 0xDF)),
        *((f"cpu_core/event={code},umask=2/", 0, 8) for code in (0x2E, 0x3C, 0x90, 0xE0)),
        ("cpu_atom/event=0xd0/", 16, 6),
        ("cpu_atom/instructions/", 16, 7),
    ],
)
def test_each_kind_of_core_has_its_own_counters(hybrid, event, cpu, room):
    assert_last_breaks_the_group(hybrid, *[event] * (room + 1), target=f"cpu={cpu}")


def test_topdown_metrics_need_slots_as_leader_and_take_no_counter(hybrid):
    parts = [f"cpu_core/topdown-{n}/" for n in ("retiring", "bad-spec", "fe-bound", "be-bound")]
    slots, *members = fill_group(hybrid, "cpu_core/slots/", *parts, *["branch-misses"] * 8)

    hybrid.advance("1s")

    assert slots.status["counter"] == "fixed3"
    assert sum(member.value for member in members[:4]) == slots.value > 0
    assert outcome(hybrid, f"{parts[0]} cpu=0") == EINVAL
    assert outcome(hybrid, f"{parts[0]} cpu=0 group={slots} sample_period=1000") == EINVAL


def test_an_offline_cpu_leaves_its_pmus_list(hybrid):
    hybrid.set_online(17, False)

    assert sysfs(hybrid, "cpu_atom/cpus") == "16,18-23\n"


@pytest.mark.parametrize(
    ("cpus", "core", "atom"),
    [(2, "0", "1"), (4, "0-2", "3"), (12, "0-7", "8-11"), (48, "0-31", "32-47")],
)
def test_a_resized_hybrid_keeps_both_kinds_in_proportion(boot, cpus, core, atom):
    box = boot(machine="intel-hybrid", cpus=cpus)

    assert (sysfs(box, "cpu_core/cpus"), sysfs(box, "cpu_atom/cpus")) == (f"{core}\n", f"{atom}\n")


def test_a_hybrid_of_one_cpu_has_no_atom_pmu(boot):
    assert "cpu_atom" not in boot(machine="intel-hybrid", cpus=1).listdir("sys/devices")


# AMD


def test_zen_splits_the_event_field(zen):
    assert sysfs(zen, "cpu/type") == "4\n"
    assert sysfs(zen, "cpu/caps/max_precise") == "0\n"
    assert sysfs_files(zen, "cpu/format") == {
        "event": "config:0-7,32-35",
        "umask": "config:8-15",
        "edge": "config:18",
        "inv": "config:23",
        "cmask": "config:24-31",
    }
    assert zen.open("cpu/event=0x28f,umask=0x03/ cpu=0").attr["config"] == 0x20000038F
    assert zen.open("cpu/event=0x120,umask=1/ cpu=0").attr["config"] == 0x100000120
    assert zen.open("amd_df/event=0x1ff,umask=0xffe/ cpu=0").attr["config"] == 0x10F00FEFF
    with fails_with(EINVAL, "event; the maximum is 4095"):
        zen.open("cpu/event=0x1000/ cpu=0")


def test_zen_has_six_counters_and_no_fixed_one(zen):
    assert_last_breaks_the_group(zen, *["cycles"] * 7)


def test_event_3_takes_a_pair_of_counters(zen):
    assert_last_breaks_the_group(zen, *["rff03"] * 3, "cycles")
    assert [e.status["counter"] for e in fill_group(zen, "cycles", "r03", target="cpu=1")] == [
        2,
        "0+1",
    ]


def test_an_l3_event_goes_to_the_cpu_of_its_own_cache(zen):
    events = [zen.open(f"amd_l3/event=4/ cpu={cpu}") for cpu in (15, 17)]
    assert [event.status["cpu"] for event in events] == [0, 16]

    zen.set_online(16, False)

    assert sysfs(zen, "amd_l3/cpumask") == "0,17\n"

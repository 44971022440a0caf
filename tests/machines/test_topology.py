"""Caches and topology, in sysfs and in CPUID. The expected registers are those of real CPUs."""

import pytest

from perffs.config.machine import builtin_names
from perffs.errors import StartError
from perffs.machine import cpuid

CPUS = "sys/devices/system/cpu"
NOTHING = (0, 0, 0, 0)


def files(box, directory):
    return {name: box.text(f"{directory}/{name}").strip() for name in box.listdir(directory)}


def ask(box, cpu, leaf, subleaf=0, host=NOTHING):
    world = box.kernel.world
    return cpuid.answer(
        cpuid.leaves(world.machine, world.cpus, world.cpus[cpu]), leaf, subleaf, host
    )


def test_a_cache_names_the_cpus_that_share_it(boot):
    box = boot(machine="amd-zen4")

    assert files(box, f"{CPUS}/cpu17/cache/index3") == {
        "id": "1",
        "level": "3",
        "type": "Unified",
        "size": "32768K",
        "ways_of_associativity": "16",
        "number_of_sets": "32768",
        "coherency_line_size": "64",
        "physical_line_partition": "1",
        "shared_cpu_map": "ffff0000",
        "shared_cpu_list": "16-31",
    }


def test_each_kind_of_core_has_its_own_caches_and_clusters(boot):
    box = boot(machine="intel-hybrid")

    for cpu, l1d, cluster in [(3, "48K", "2-3"), (21, "32K", "20-23")]:
        assert files(box, f"{CPUS}/cpu{cpu}/cache/index0")["size"] == l1d
        assert files(box, f"{CPUS}/cpu{cpu}/topology")["cluster_cpus_list"] == cluster
        assert files(box, f"{CPUS}/cpu{cpu}/cache/index3")["shared_cpu_list"] == "0-23"


def test_a_resized_machine_keeps_each_kind_of_core_whole(boot):
    box = boot(machine="intel-hybrid", cpus=8)

    assert box.text("sys/devices/cpu_atom/cpus").strip() == "6-7"
    assert [files(box, f"{CPUS}/cpu{n}/cache/index0")["size"] for n in (5, 6)] == ["48K", "32K"]
    assert [ask(box, cpu, 0x1A)[0] >> 24 for cpu in (5, 6)] == [0x40, 0x20]


def test_an_offline_cpu_leaves_its_caches_and_keeps_its_node(boot):
    box = boot()
    shared = f"{CPUS}/cpu0/cache/index3/shared_cpu_list"
    assert box.text(shared).strip() == "0-3"

    box.set_online(2, False)

    assert box.text(shared).strip() == "0-1,3"
    assert sorted(box.listdir(f"{CPUS}/cpu2")) == ["node0", "online"]


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ('size = "33000"', r"cache\[0\].size: must be a multiple of 8 ways of 64 bytes"),
        ('size = "32K", line_size = 48', r"cache\[0\].line_size: must be a power of two"),
        ('size = "32K", cpus = "x"', r"cache\[0\].cpus"),
        ('size = "32K", shared_by = "die"', r"cache\[0\].shared_by"),
    ],
)
def test_an_impossible_cache_is_refused(boot, tmp_path, table, complaint):
    (path := tmp_path / "m.toml").write_text(f"cache = [{{ level = 1, {table} }}]")

    with pytest.raises(StartError, match=complaint):
        boot(machine=path)


def test_cpuid_describes_a_skylake_server(boot):
    box = boot(machine="intel-skylake")

    assert ask(box, 0, 1)[0] == 0x50654
    assert ask(box, 0, 0xA) == (0x07300404, 0, 0, 0x603)
    assert ask(box, 0, 4, 2)[1:3] == (0x03C0003F, 0x3FF)  # the L2
    assert ask(box, 0, 4, 4) == NOTHING
    assert ask(box, 27, 0xB, 1) == (5, 24, 0x201, 32 + 3)


def test_cpuid_tells_the_kinds_of_core_apart(boot):
    box = boot(machine="intel-hybrid")

    assert [ask(box, cpu, 0x1A)[0] >> 24 for cpu in (0, 16)] == [0x40, 0x20]
    assert [ask(box, cpu, 0xA)[0] >> 8 & 0xFF for cpu in (0, 16)] == [8, 6]


def test_cpuid_shows_no_pmu_where_there_is_none(boot):
    assert ask(boot(machine="vm-no-pmu"), 0, 0xA, host=(1, 1, 1, 1)) == NOTHING


@pytest.mark.parametrize("machine", builtin_names())
def test_cpuid_keeps_the_hosts_instruction_set(boot, machine):
    box, ones = boot(machine=machine), (0xFFFFFFFF,) * 4
    world = box.kernel.world

    assert ask(box, 0, 1, host=ones)[2] == 0xFFFFFFFF
    assert ask(box, 0, 7, host=ones)[:3] == ones[:3]
    assert ask(box, 0, 0xD, host=ones) == ones
    assert len(cpuid.leaves(world.machine, world.cpus, world.cpus[0])) <= 32

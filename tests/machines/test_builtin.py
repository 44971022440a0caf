"""What holds for every built-in machine, through a real mount and with real perf."""

import re

import pytest

from perffs.config import machine as machines
from tests.machines.support import outcome, sysfs
from tests.support.commands import perffs, require, run

# An event that is the machine's own, and its count in the second for which task 4242 runs.
OWN_EVENTS = {
    "generic": "nest_mem/read/",
    "intel-skylake": "uncore_imc_3/cas_count_write/",
    "intel-hybrid": "cpu_core/slots/",
    "intel-sapphirerapids": "uncore_cha_7/event=0x35,umask=0xc817fe01/",
    "amd-zen4": "amd_l3/event=4,umask=0xff/",
    "arm-neoverse": "armv8_pmuv3_0/l2d_cache/",
    "arm-biglittle": "armv8_pmuv3_0/l2d_cache/",
    "power8": "Nest_PowerBus_BW/External/",
    "power9": "nest_mcs23_imc/PM_MCS23_128B_WR_DISP_PORT01/",
    "s390": "cpum_cf/SHA_FUNCTIONS/",
    "s390-z16": "cpum_cf/NNPA_INVOCATIONS/",
}
# Those that have a core PMU.
NAMES = [name for name in machines.builtin_names() if name not in ("ia64", "vm-no-pmu")]
NO_EVENT_TABLES = {"PERF_CPUID": "GenuineIntel-6-00-0"}


def test_the_table_lists_every_machine():
    header, *rows = perffs("machines").stdout.splitlines()

    assert header.split() == ["NAME", "ARCH", "CPUS", "PMUS", "DESCRIPTION"]
    assert {row.split()[0] for row in rows} == {*OWN_EVENTS, *machines.builtin_names()}


@pytest.mark.parametrize("name", NAMES)
def test_a_machine_counts_and_samples_through_a_mount(mount, name):
    box = mount("--machine", name, "--rate", f"{OWN_EVENTS[name]}=4321")
    own = box.open(f"{OWN_EVENTS[name]} cpu=0")
    box.write("tasks/4242/rates", "cycles 1e9")
    sampling = box.open("cycles pid=4242 cpu=0 sample_period=100000000 sample_type=tid")

    box.advance("1s")

    assert own.count() == (4321, 10**9, 10**9)
    assert [sample["tid"] for sample in sampling.records("SAMPLE")] == [4242] * 10


def encoded_by_perf(sys, events):
    """(type, config, config1) of each attr that perf prints."""
    selectors = [word for event in events for word in ("-e", event)]
    env = {"SYSFS_PATH": sys, **NO_EVENT_TABLES}
    printed = run("perf", "stat", "-vv", *selectors, "true", env=env, check=False).stderr
    blocks = printed.split("perf_event_attr:")[1:]
    assert blocks, printed

    def field(block, name):
        found = re.search(rf"^ +(?:{{ bp_addr, )?{name}[ }}]+(\w+)", block, re.MULTILINE)
        return int(found[1], 0) if found else 0

    return {tuple(field(b, name) for name in ("type", "config", "config1")) for b in blocks}


@pytest.mark.parametrize("name", NAMES)
def test_real_perf_encodes_every_alias_as_perffs_does(mount, boot, name):
    require("perf")
    sys = mount("--machine", name).path / "sys"
    ours = {
        f"{pmu}/{alias}/": (attr.type, attr.config, attr.config1)
        for pmu, strings in boot(machine=name).system.tree.strings.items()
        for alias, attr in strings.encoded(strings.aliases()).items()
    }
    assert len(ours) == sum(
        "." not in path.name for path in sys.glob("bus/event_source/devices/*/events/*")
    )
    pending = dict(ours)

    # perf gives up early if this host has a PMU of the same type that refuses an event.
    while pending:
        theirs = encoded_by_perf(sys, pending)
        assert theirs <= set(pending.values())
        pending = {event: attr for event, attr in pending.items() if attr not in theirs}


def test_real_perf_lists_the_nest_events(mount):
    require("perf")

    listed = run("perf", "list", "pmu", env={"SYSFS_PATH": mount().path / "sys", **NO_EVENT_TABLES})

    assert {"nest_mem/read/", "nest_mem/write/"} <= set(listed.stdout.split())


@pytest.mark.parametrize("name", NAMES)
def test_default_rates_are_plausible_together(boot, name):
    box = boot(machine=name)
    box.spawn(100, cpu=0)
    pairs = [("branch-misses", "branches"), ("cache-misses", "cache-references")]
    pairs += [(f"{c}-load-misses", f"{c}-loads") for c in ("L1-dcache", "LLC", "dTLB", "iTLB")]
    pairs += [("branches", "instructions"), ("L1-dcache-loads", "instructions")]
    pairs += [("stalled-cycles-frontend", "cycles"), ("stalled-cycles-backend", "cycles")]
    names = {"cycles", "instructions"} | {
        event for pair in pairs for event in pair if not outcome(box, f"{event} pid=100")
    }
    events = {event: box.open(f"{event} pid=100 cpu=0") for event in names}

    box.advance("1s")

    truth = {event: slot.truth for event, slot in events.items()}
    assert 0.5 < truth["instructions"] / truth["cycles"] < 4
    for part, whole in pairs:
        assert not {part, whole} <= names or 0 < truth[part] < truth[whole] / 2


@pytest.mark.parametrize("cpus", [1, 2, 3, 7, 200])
@pytest.mark.parametrize("name", NAMES)
def test_a_resized_machine_counts_on_every_cpu(boot, name, cpus):
    box = boot(machine=name, cpus=cpus, scenario="demo")

    assert sysfs(box, "system/cpu/online") == ("0\n" if cpus == 1 else f"0-{cpus - 1}\n")
    assert not any(outcome(box, f"instructions cpu={cpu}") for cpu in range(cpus))
    assert not outcome(box, f"{OWN_EVENTS[name]} cpu=0")


def test_resizing_keeps_the_sockets(boot):
    assert sysfs(boot(machine="power8", cpus=8), "Nest_Xlink_BW/cpumask") == "0,2,4,6\n"
    assert sysfs(boot(machine="intel-skylake", cpus=4), "power/cpumask") == "0,2\n"


@pytest.mark.parametrize(
    ("arch", "line"),
    [
        ("x86_64", "cpu family\t: 1"),
        ("aarch64", "CPU implementer\t: 0x01"),
        ("ppc64le", "revision\t: 0.3 (pvr 0002 0003)"),
        ("s390x", "# processors    : 4"),
        ("ia64", "arch       : IA-64"),
    ],
)
def test_cpuinfo_has_the_form_of_its_architecture(boot, machine_file, arch, line):
    path = machine_file(f'arch = "{arch}"\ncpu = {{ family = 1, model = 2, stepping = 3 }}')

    assert line in boot(machine=path).text("proc/cpuinfo").splitlines()

"""perffs capture, on trees that these tests make."""

import os
import socket
import tomllib
from errno import EINVAL, ENOENT
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perffs.config import machine as machines
from perffs.config.capture import capture
from perffs.errors import StartError
from perffs.tree.nodes import Dir, File
from tests.machines.support import OPENS, outcome, sysfs
from tests.support.commands import missing, perffs

BUS = "sys/bus/event_source/devices"
CPUS = "sys/devices/system/cpu"
HOST_PMUS = Path("/") / BUS


def plant(root, files):
    """A Path stands for a link to it, and a name that ends in a slash for an empty directory."""
    for name, content in files.items():
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif not name.endswith("/"):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


@pytest.fixture
def captured(tmp_path, boot, machine_file):
    """Plant the files, capture them, and boot the result."""

    def start(files, below=""):
        text = capture(plant(tmp_path / "tree", files) / below)
        box = boot(machine=machine_file(text))
        box.notes = " ".join(line[2:] for line in text.splitlines() if line.startswith("#"))
        box.table = tomllib.loads(text)
        assert tmp_path.name not in text
        return box

    return start


def contents(box, path):
    parent, _, last = path.rpartition("/")
    node = box.files.resolve(parent).child(last).node  # CPUs and nodes link to each other
    if isinstance(node, Dir):
        return {name: contents(box, f"{path}/{name}") for name in box.listdir(path)}
    return box.bytes(path) if isinstance(node, File) else node


@pytest.mark.parametrize(
    "name",
    [
        "intel-skylake",
        "intel-hybrid",
        "amd-zen4",
        "arm-neoverse",
        "power8",
        "power9",
        "s390",
        "s390-z16",
    ],
)
def test_a_machine_survives_being_captured_from_its_own_mount(mount, boot, machine_file, name):
    original = mount("--machine", name, "--cpus", 8)
    path = machine_file(capture(original.path))
    copy, reference = boot(machine=path), boot(machine=name, cpus=8)
    before, after = machines.load(machines.find(name)), machines.load(path)

    assert contents(copy, "sys/devices") == contents(reference, "sys/devices")
    assert {p.name: type(p) for p in after.pmu} == {p.name: type(p) for p in before.pmu}
    assert (after.arch, after.cpu.model) == (before.arch, before.cpu.model)
    assert after.cpu.perf_cpuid == before.cpu.perf_cpuid
    for request in ("cycles cpu=7", "L1-dcache-loads cpu=0", "cycles cpu=0 sample_freq=99"):
        assert outcome(copy, request) == outcome(reference, request)


def test_this_host_is_captured_without_its_name(boot, machine_file):
    if not HOST_PMUS.is_dir():
        missing("a kernel with perf_event")
    text = perffs("capture").stdout
    box = boot(machine=machine_file(text))

    assert box.listdir(BUS) == sorted(os.listdir(HOST_PMUS))
    for path in (*HOST_PMUS.glob("*/type"), *HOST_PMUS.glob("*/[fe]*[ts]/*")):
        assert box.bytes(f"sys/devices/{path.relative_to(HOST_PMUS)}") == path.read_bytes()
    assert len(box.listdir(CPUS)) > os.cpu_count()
    assert f'"{socket.gethostname()}"' not in text


ODD_FILES = {
    "type": "77",
    "cpumask": "0,1\n",
    "format/event": "config:0-7\r\n",
    "format/two": "config1:0\n\n",
    "format/future": "a new kind of format\n",
    "events/a": "event=0x01",
    "events/a.scale": "1.000000e-3\n",
    "events/a.snapshot": "1\n",
    "events/[b]*": "event=0x02",
    "events/words": "event=fast\n",
    "events/\N{MICRO SIGN}op": "event=3\n",
    "events/nested/c": "event=4\n",
    "caps/max_precise": "many\n",
    "caps/latin1": b"caf\xe9\n",
    "interface/catalog": bytes(range(256)),
    "identifier": 'a "quoted" \\ \t\x7f\0 text\n',
    "uevent": "",
    "perf_event_mux_interval_ms": "1\n",
}


def test_odd_files_read_back_byte_for_byte(captured):
    box = captured({f"odd/{path}": data for path, data in ODD_FILES.items()} | {"odd/none/": ""})

    for path, data in ODD_FILES.items():
        expected = data if isinstance(data, bytes) else data.encode()
        assert box.bytes(f"sys/devices/odd/{path}") == expected
    assert box.listdir("sys/devices/odd/none") == []
    assert box.open("odd/a/ cpu=0").attr["config"] == 1
    assert "'format/future' is shown but not used" in box.notes


NAMES = st.text("abc.-_ *[\"'=,\N{MICRO SIGN}", min_size=1, max_size=4).filter(
    lambda n: n.strip(".")
)
FOLDERS = st.sampled_from(["format/", "events/", "caps/", "other/"])
TEXTS = st.sampled_from([b"config:0-7\n", b"event=1", b"a=?\n", b"\n"]) | st.binary(max_size=8)


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    pmu=st.sampled_from(["cpu", "cpu_atom", "armv8_0", "power", "nest_a_imc", "cpum_sf", "x"]),
    files=st.dictionaries(st.tuples(FOLDERS, NAMES).map("".join), TEXTS, max_size=6),
)
def test_any_files_are_captured_into_a_machine_that_boots(tmp_path_factory, boot, pmu, files):
    root = tmp_path_factory.mktemp("any")
    plant(root / "tree" / pmu, files | {"type": "9\n"})
    (root / "m.toml").write_text(capture(root / "tree"))

    box = boot(machine=root / "m.toml")

    assert {path: box.bytes(f"sys/devices/{pmu}/{path}") for path in files} == files


def test_what_cannot_be_read_or_named_is_left_out_with_a_comment(captured, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    (tmp_path / "tree/p").mkdir(parents=True)
    os.mkfifo(tmp_path / "tree/p/fifo")
    box = captured(
        {
            "p/type": "none\n",
            "p/cpumask": "ff\n",
            "p/dangling": Path("nowhere"),
            "p/loop": Path("loop"),
            "p/up": Path(".."),
            "p/outside": tmp_path / "secret",
            "p/subsystem/devices/p/type": "1",
            "p/caf\udce9": "1",
            "p/huge": bytes(300_000),
            "p/kept": "1\n",
            "p/alias": Path("kept"),
            "caf\udce9/type": "1",
            "gone": Path("../../../devices/gone"),
            "NOTES.txt": "not a PMU",
            "photos/cat": "nor this",
        }
    )

    assert box.listdir(BUS) == ["p", "software"]
    assert box.listdir("sys/devices/p") == ["alias", "kept", "perf_event_mux_interval_ms", "type"]
    for name in ("type", "cpumask", "dangling", "loop", "up", "outside", "fifo", "huge", "gone"):
        assert f"Left out '{name}'" in box.notes


def test_a_file_that_only_root_may_read_is_left_out(captured, monkeypatch):
    opener = Path.open

    def guarded(path, mode="r", *arguments, **options):
        if path.name == "rdpmc" and "r" in mode:
            raise PermissionError(13, "Permission denied")
        return opener(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", guarded)

    assert "'rdpmc': reading it gave EACCES" in captured({"p/type": "9", "p/rdpmc": "1"}).notes


def test_a_pmu_that_only_root_may_enter_is_left_out(captured, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "locked")

    assert "'locked': reading it gave EACCES" in captured({"p/type": "9", "locked/": ""}).notes


def test_the_padding_that_tar_adds_is_dropped(captured):
    box = captured({"p/type": b"9\n".ljust(4096, b"\0")})

    assert sysfs(box, "p/type") == "9\n"


def whole_sys(link="../../../devices/system/../platform/soc/p"):
    """Two sockets of two cores, with the threads numbered last, and CPU 7 offline."""
    files = {
        f"{BUS}/p": Path(link),
        f"{BUS}/software": Path("/sys/devices/software"),
        "sys/devices/software/type": "1\n",
        "sys/devices/software/mark": "the copy\n",
        "sys/devices/platform/soc/p/type": "9\n",
        "sys/devices/platform/soc/p/subsystem": Path("../../../../bus/event_source"),
        f"{CPUS}/present": "0-7\n",
        f"{CPUS}/cpu7/online": "0\n",
        "proc/sys/kernel/hostname": "alpha\n",
        "proc/cpuinfo": "processor\t: 0\nvendor_id\t: GenuineIntel\ncpu family\t: 6\n"
        "model\t\t: 143\nmodel name\t: Xeon\nstepping\t: 8\n",
    }
    for cpu in range(7):
        siblings = f"{cpu % 4},{cpu % 4 + 4}" if cpu != 3 else "3"
        files[f"{CPUS}/cpu{cpu}/topology/physical_package_id"] = f"{cpu % 4 // 2 * 8}\n"
        files[f"{CPUS}/cpu{cpu}/topology/thread_siblings_list"] = f"{siblings}\n"
    return files


@pytest.mark.parametrize("below", ["", "..", "sys", "sys/bus/event_source", BUS])
def test_a_copied_sys_gives_its_pmus_topology_and_cpu(captured, below):
    box = captured(whole_sys(), below)

    assert sysfs(box, "p/type") == "9\n"
    assert sysfs(box, "software/mark") == "the copy\n"
    assert sysfs(box, "system/node/node1/cpulist") == "2-3,6-7\n"
    assert sysfs(box, "system/cpu/cpu5/topology/thread_siblings_list") == "1,5\n"
    assert box.table["cpu"]["perf_cpuid"] == "GenuineIntel-6-8F-8"
    assert "the places of CPUs 7" in box.notes


def test_a_copy_without_the_bus_gives_the_pmus_in_devices(captured):
    box = captured({"devices/msr/type": "9\n", "devices/system/cpu/present": "0-5\n"})

    assert box.listdir(BUS) == ["msr", "software"]
    assert sysfs(box, "system/cpu/online") == "0-5\n"


def test_one_pmus_directory_is_enough(captured):
    assert sysfs(captured({"msr/type": "9\n"}, "msr"), "msr/type") == "9\n"


def test_what_the_source_lacks_is_inferred_and_said(captured):
    event = "config:0-7\n"
    box = captured({"cpu_core/format/event": event, "cpu_atom/format/event": event})

    assert [sysfs(box, f"cpu_{kind}/cpus") for kind in ("core", "atom")] == ["0-1\n", "2-3\n"]
    assert sysfs(box, "cpu_core/type") == "4\n"
    assert box.open("cycles cpu=3").status["pmu"] == "cpu_atom"
    for words in ("gives no type", "Inferred: cpus", "no CPU list", "Taken from cpu_atom"):
        assert words in box.notes


@pytest.mark.parametrize(
    ("mask", "second_socket"), [("0,28", "28-55"), ("0-1", "1,3"), ("0,32,64,96", "32-63")]
)
def test_a_cpumask_implies_the_sockets(captured, mask, second_socket):
    box = captured({"uncore_imc_0/cpumask": f"{mask}\n"})

    assert sysfs(box, "system/node/node1/cpulist") == f"{second_socket}\n"
    assert sysfs(box, "uncore_imc_0/cpumask") == f"{mask}\n"


def test_an_unknown_pmu_counts_and_a_probe_is_refused(captured):
    box = captured({"mesh/cpumask": "0\n", "uprobe/type": "8\n"})
    event = box.open("mesh/config=5/ cpu=2")

    box.advance("1s")

    assert event.count() == (10**6, 10**9, 10**9)
    assert outcome(box, "mesh/config=5/ cpu=0 sample_period=1") == EINVAL
    assert outcome(box, "uprobe/config=0/ cpu=0") == ENOENT


def test_alike_pmus_become_one_table(captured):
    files = {f"uncore_cha_{n}/type": f"{20 + n}\n" for n in range(12)}
    box = captured(files | {"uncore_m_0/type": "50\n", "uncore_m_1/type": "50\n"})

    assert [pmu["name"] for pmu in box.table["pmu"]] == ["uncore_cha", "uncore_m_0", "uncore_m_1"]
    assert sysfs(box, "uncore_cha_11/type") == "31\n"
    assert outcome(box, "uncore_cha_11/config=1/ cpu=0") == OPENS


@pytest.mark.parametrize(
    ("files", "below", "message"),
    [
        ({"notes": ""}, "", "found no PMU directory"),
        ({"notes": ""}, "absent", "No such file"),
        ({"sys.tar.gz": ""}, "sys.tar.gz", "unpack it"),
        ({"cpu": Path("../../../devices/cpu")}, "", "links lead nowhere"),
    ],
)
def test_a_source_without_pmus_is_refused(captured, files, below, message):
    with pytest.raises(StartError, match=message):
        captured(files, below)

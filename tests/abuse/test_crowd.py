"""Many clients at once, and clients who are not the owner."""

import errno
import json
import os
import shutil
import struct
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.commands import perffs, run
from tests.support.machine import Event

RINGS, CLIENTS, PERIOD = 16, 64, 100_000
NOBODY = 65534


def test_with_64_clients_every_record_is_delivered_once_and_whole_or_counted(mount):
    tree = mount("--clock", "realtime", "--scenario", "idle", "--cpus", RINGS)
    request = f"sample_period={PERIOD} sample_type=cpu,time,read read_format=id pages=1"
    events = [tree.open(f"cpu-clock cpu={cpu} {request}") for cpu in range(RINGS)]

    def drain(event):
        """Odd read sizes cut records, which the same handle must then finish."""
        try:
            with open(tree.path / event.path / "ring", "rb", buffering=0) as ring:
                data = b"".join(ring.read(size) for size in (7, 1001, 333))
                while (rest := -len(data) % 8 or missing_bytes(data)) > 0:
                    data += ring.read(rest)
                return data
        except OSError as error:
            assert error.errno == errno.EBUSY
            return b""

    def client(number):
        event = events[number % RINGS]
        return b"".join((event.count() and drain(event)) for _ in range(12))

    with ThreadPoolExecutor(CLIENTS) as pool:
        received = list(pool.map(client, range(CLIENTS)))
    tree.write("clock/mode", "manual")

    for cpu, event in enumerate(events):
        records = list(split(b"".join(received[cpu::RINGS]) + event.drain()))
        samples = [struct.unpack("=QIIQQ", body) for kind, body in records if kind == 9]
        reported = sum(struct.unpack("=QQ", body)[1] for kind, body in records if kind == 2)
        values = [value for *_, value, _ in samples]
        assert {(sample[1], sample[4], sample[3] % PERIOD) for sample in samples} == {
            (cpu, event.id, 0)
        }
        assert len(set(values)) == len(values)
        assert len(samples) + event.status["lost"] == event.value // PERIOD
        assert reported <= event.status["lost"]


def split(data):
    while data:
        kind, _, size = struct.unpack_from("=IHH", data)
        yield kind, data[8:size]
        data = data[size:]


def missing_bytes(data):
    at = 0
    while at < len(data):
        at += struct.unpack_from("=H", data, at + 6)[0]
    return at - len(data)


@pytest.fixture
def public_mount(fuse):
    """Where other users can get to, which tmp_path is not."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    directory = Path(tempfile.mkdtemp())
    directory.chmod(0o755)
    yield directory / "tree"
    perffs("unmount", directory / "tree")
    shutil.rmtree(directory)


def as_nobody(path, script):
    return run("sh", "-c", f'cd "$0" && {script}', path, user=NOBODY, group=NOBODY, check=False)


def test_other_users_see_nothing(public_mount):
    perffs("mount", public_mount)

    assert as_nobody(public_mount, "cat README").returncode


def test_with_allow_other_they_read_but_change_nothing(public_mount):
    perffs("mount", public_mount, "--allow-other", "--clock", "manual")
    setup = "mkdir events/e; echo cycles pid=4242 sample_period=1e6 > events/e/open"
    run("sh", "-c", f"{setup}; echo 1ms > clock/advance", cwd=public_mount)
    journal = (public_mount / "journal").read_text()

    assert as_nobody(public_mount, "cat events/e/count").stdout == "2000000 1000000 1000000\n"
    for script in (
        "echo 1s > clock/advance",
        "echo call=open >> faults",
        "truncate -s 0 tasks/4242/maps",
        "mkdir events/mine",
        "rmdir events/e",
        "cat events/e/ring",
    ):
        assert "denied" in as_nobody(public_mount, script).stderr, script
    assert (public_mount / "journal").read_text() == journal


def test_with_allow_other_writes_they_drive_the_machine(public_mount):
    perffs("mount", public_mount, "--allow-other-writes", "--clock", "manual")
    script = """
        mkdir events/e && echo cycles pid=4242 sample_period=1e6 > events/e/open &&
        echo 1ms > clock/advance && cat events/e/count && wc -c < events/e/ring && rmdir events/e
    """

    assert as_nobody(public_mount, script).stdout == "2000000 1000000 1000000\n16\n"
    assert "denied" in as_nobody(public_mount, "echo 0 > clock/now").stderr


NASTY = "a\"b\\c$(id)'\u2028"


def test_names_stay_text_in_json_and_toml(boot):
    box = boot()
    box.spawn(1, comm=NASTY, maps=[f"1000-2000 r-xp 0 8:2 1 /{NASTY}x"])
    event = box.open("cycles pid=1 comm mmap", NASTY)
    event.ctl("emit_sideband", "pid=1 flags=comm,mmap")
    box.advance(1)

    comm, mapping = map(json.loads, event.bytes("records").splitlines())
    assert (comm["comm"], mapping["filename"]) == (NASTY, f"/{NASTY}x")
    assert NASTY in [one["name"] for one in json.loads(box.text("timeline.json"))["traceEvents"]]
    assert tomllib.loads(box.text("journal"))["at"][1]["mkdir"] == f"events/{NASTY}"
    assert Event(boot(box.text("journal")), NASTY).bytes("ring") == event.drain()


def test_a_journal_replays_whatever_bytes_its_options_hold(boot, tmp_path):
    machine = tmp_path / os.fsdecode(b"it's \xff.toml")
    machine.write_text('extends = "generic"')
    rules = "faults=call=open\r\ncall=read"
    journal = boot(machine=machine, set=[rules]).text("journal")
    flags = journal.splitlines()[3].removeprefix("# options: ")

    words = run("bash", "-c", f"printf '%s\\0' {flags}", text=False).stdout.split(b"\0")

    assert {os.fsencode(machine), rules.encode()} <= set(words)
    assert boot(journal, machine=machine).listdir("tasks") == []


def test_no_path_leads_out_of_symfs(mount):
    tree = mount("--scenario", "idle")
    for pid, path in enumerate(["/../../escaped", "/a/../../b", "/" + "x" * 300, "//c/./d"], 1):
        tree.spawn(pid, maps=[f"1000-2000 r-xp 0 8:2 1 {path}"])

    found = run("find", ".", "!", "-type", "d", cwd=tree.path / "symfs").stdout.split()

    assert sorted(found) == ["./c/d", "./vmlinux"]

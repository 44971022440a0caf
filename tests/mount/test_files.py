"""The rules that hold for all files, through a real mount and real shells."""

import errno
import mmap
import os
import select
import time
from pathlib import Path

import pytest

from perffs.host import mounts
from tests.support.commands import run
from tests.support.machine import MS, fails_with

SAMPLER = "cycles pid=4242 sample_period=2e6 sample_type=ip,tid,time,period"  # 40 bytes a ms
MAPPING = "00001000-00002000 r-xp 00000000 08:02 1 /bin/a"
shells = pytest.mark.parametrize("shell", ["bash", "dash"])


def sh(shell, tree, script, **options):
    return run(shell, "-c", script, cwd=tree.path, **options)


def test_six_events_share_four_counters(mount):
    tree = mount("--rate", "cycles=1e9")
    events = [tree.open("cycles pid=4242") for _ in range(6)]

    tree.advance("24ms")

    assert [event.count() for event in events] == [(16 * MS, 24 * MS, 16 * MS)] * 6
    assert [event.truth for event in events] == [24 * MS] * 6


def test_a_bad_request_fails_inside_write_and_leaves_the_slot_free(mount):
    tree = mount()
    tree.mkdir("events/e")
    fd = os.open(tree.path / "events/e/open", os.O_WRONLY)

    with fails_with(errno.ESRCH):
        os.write(fd, b"cycles pid=9")
    assert tree.text("events/e/error") == tree.text("error") == "ESRCH: there is no task 9\n"
    os.write(fd, b"cycles pid=4242")
    with fails_with(errno.EBUSY):
        os.write(fd, b"cycles pid=4242")
    os.close(fd)

    assert tree.text("events/e/open") == "cycles pid=4242\n"


def test_requests_stop_at_the_first_refusal_and_earlier_ones_stand(mount):
    tree = mount()

    with fails_with(errno.EINVAL):
        tree.advance("\ufeff 1ms \r\n\r\n2 ms\nsoon\n4ms")

    assert tree.text("clock/now") == "3000000\n"


@shells
def test_a_refusal_restores_a_list(mount, shell):
    tree = mount()
    before = tree.text("tasks/4242/maps")

    script = f"printf '%s\\n' '{MAPPING}' nonsense '{MAPPING}' > tasks/4242/maps"
    done = sh(shell, tree, script, check=False)

    assert done.returncode
    assert tree.text("tasks/4242/maps") == before
    assert "'nonsense' is not a line of /proc/PID/maps" in tree.text("error")


@shells
def test_lists_are_replaced_appended_to_and_emptied(mount, shell):
    script = """
        cd tasks/4242
        echo 'a 1' > stacks; printf 'b 2' >> stacks; cat stacks
        : > stacks; cat stacks
        printf 'no weight' > stacks; cat ../../error
    """

    printed = sh(shell, mount(), script).stdout

    assert printed.startswith("a 1\nb 2\nEINVAL: 'no weight' must be frames and a weight")


def test_a_list_may_arrive_cut_anywhere(mount):
    tree = mount()
    text = "\ufeffmain;caf\u00e9 au lait 1.5\r\n\r\n  main;b 2"

    with open(tree.path / "tasks/4242/stacks", "wb", buffering=0) as file:
        for byte in text.encode():
            file.write(bytes([byte]))

    assert tree.text("tasks/4242/stacks") == "main;caf\u00e9 au lait 1.5\nmain;b 2\n"


def test_a_stopped_clock_loads_no_numpy_for_a_sampler(mount):
    tree = mount()
    tree.open(SAMPLER)
    time.sleep(0.3)  # a thread would have begun by now
    source = mounts.mount_at(str(tree.path)).source

    assert "numpy" not in Path(f"/proc/{source.split(':')[1]}/maps").read_text()


def test_one_long_write_to_a_list_is_taken_whole_or_put_back(mount):
    tree = mount()
    text = "".join(f"main;function{n} {n}\n" for n in range(3000))

    tree.write("tasks/4242/stacks", text)
    assert tree.text("tasks/4242/stacks") == text

    with fails_with(errno.EINVAL):
        tree.write("tasks/4242/stacks", text.upper() + "no weight\n")
    assert tree.text("tasks/4242/stacks") == text


def test_one_long_write_to_maps_announces_only_what_is_new(mount):
    tree = mount()
    starts = range(0x10000, 0x10000 + 600 * 0x2000, 0x2000)
    text = "".join(f"{at:x}-{at + 0x1000:x} r-xp 00000000 08:02 1 /lib/{at}.so\n" for at in starts)
    tree.write("tasks/4242/maps", text)
    event = tree.open("dummy pid=4242 mmap")

    tree.write("tasks/4242/maps", text + MAPPING + "\n")
    with fails_with(errno.EINVAL):
        tree.write("tasks/4242/maps", text.replace(".so", ".so.1") + "no mapping\n")

    assert [record["filename"] for record in event.records()] == ["/bin/a"]


@shells
def test_a_long_request_survives_the_shells_buffer(mount, shell):
    tree = mount()
    event = tree.open("dummy pid=4242 sample_type=callchain pages=8")
    line = f'{{"type": "SAMPLE", "ips": {list(range(10**6, 10**6 + 2000))}}}'

    sh(shell, tree, f"echo '{line}' > {event.path}/inject")

    assert [record["nr"] for record in event.records()] == [2000]


def test_browsing_finishes_and_consumes_nothing(mount, tmp_path):
    tree = mount()
    event = tree.open(SAMPLER)
    tree.mkdir("events/unopened")
    tree.advance("10ms")
    journal = tree.text("journal")

    found = sh("bash", tree, "grep -rl SAMPLE .").stdout
    sh("bash", tree, f"find . -ls && cp -r . {tmp_path}/copy && ls -lR && du && df .")
    sh("bash", tree, f"tar cf {tmp_path}/tree.tar .", check=False)

    assert found == f"./{event.path}/records\n"
    assert (tmp_path / "copy" / event.path / "records").read_text() == event.text("records")
    assert "./symfs/usr/bin/worker" in run("tar", "tf", tmp_path / "tree.tar").stdout
    assert tree.text("journal") == journal
    assert len(event.drain()) == 400


def test_a_new_handle_restarts_a_partly_read_record(mount):
    tree = mount()
    event, twin = tree.open(SAMPLER), tree.open(SAMPLER)
    tree.advance("3ms")

    with open(tree.path / event.path / "ring", "rb", buffering=0) as ring:
        start = ring.read(30) + ring.read(30)
        with fails_with(errno.EBUSY):
            event.drain()
        with fails_with(errno.ESPIPE):
            os.lseek(ring.fileno(), 0, os.SEEK_SET)

    assert (len(start), event.status["tail"], len(event.records())) == (60, 40, 2)
    rest = event.drain()
    assert (len(rest), rest[:20]) == (80, start[40:])
    assert len(twin.drain()) == 120


def test_a_backward_ring_read_in_pieces_gives_each_record_once(mount):
    tree = mount()
    event = tree.open("cycles pid=4242 sample_period=2e6 sample_type=time write_backward")
    times = []

    with open(tree.path / event.path / "ring", "rb", buffering=0) as ring:
        for _ in range(2):
            tree.advance("3ms")
            times += memoryview(ring.read(32)).cast("Q")[1::2]
    times += memoryview(event.drain()).cast("Q")[1::2]

    assert [time // MS for time in times] == [3, 2, 1, 6, 5, 4]


@pytest.mark.parametrize("mode", ["poll", "level", "edge"])
def test_poll_wakes_at_the_watermark_and_hangs_up_at_exit(mount, mode):
    tree = mount()
    event = tree.open(f"{SAMPLER} wakeup_events=2")
    ring = os.open(tree.path / event.path / "ring", os.O_RDONLY)
    poller = select.poll() if mode == "poll" else select.epoll()
    poller.register(ring, select.POLLIN | (select.EPOLLET if mode == "edge" else 0))

    seen = []
    for _ in range(4):
        tree.advance("1ms")
        seen.append(sum(mask for _, mask in poller.poll(0)))
    tree.write("tasks/4242/ctl/exit", 1)

    assert seen == [0, select.POLLIN] * 2
    assert poller.poll(0) == [(ring, select.POLLHUP)]
    assert len(os.read(ring, 4096)) == 160
    os.close(ring)


def test_real_time_wakes_a_poller_and_moves_the_counts(mount):
    tree = mount("--clock", "realtime")
    event = tree.open(f"{SAMPLER} wakeup_events=50")

    with open(tree.path / event.path / "ring", "rb", buffering=0) as ring:
        assert select.select([ring], [], [], 30)[0]

    value, enabled, running = event.count()
    assert value == 2 * running == 2 * enabled >= 100 * MS
    with fails_with(errno.EINVAL, "clock/mode"):
        tree.advance("1s")
    tree.write("clock/mode", "manual")
    stopped = int(tree.text("clock/now"))
    tree.advance(5)
    assert int(tree.text("clock/now")) == stopped + 5


def test_a_handle_keeps_its_snapshot_until_offset_0(mount):
    tree = mount()
    event = tree.open("task-clock pid=4242")
    tree.advance(19)
    fd = os.open(tree.path / event.path / "count", os.O_RDONLY)

    first = os.read(fd, 1)
    tree.advance(1)

    assert first + os.read(fd, 99) == b"19 19 19\n"
    assert os.pread(fd, 99, 0) == b"20 20 20\n"
    event.close()
    with fails_with(errno.ENODEV):
        os.pread(fd, 99, 0)
    os.close(fd)


def test_perf_data_has_its_true_size_maps_and_is_frozen_while_open(mount):
    tree = mount()
    event = tree.open(SAMPLER)
    path = tree.path / event.path / "perf.data"
    tree.advance("2ms")

    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        tree.advance("3ms")
        assert mapped[:] == path.read_bytes()
        assert mapped[:8] == b"PERFILE2"
        size = len(mapped)

    assert path.stat().st_size == len(path.read_bytes()) == size + 120


def test_static_files_have_their_true_sizes(mount):
    tree = mount()

    for name in ("README", "sys/devices/nest_mem/format/event", "sys/devices/nest_mem/cpumask"):
        assert (tree.path / name).stat().st_size == len(tree.bytes(name))


def test_rm_r_closes_an_event_and_reaps_a_task(mount):
    tree = mount()
    event = tree.open("cycles pid=4242")

    sh("dash", tree, f"rm -r {event.path} tasks/4300")

    assert (tree.listdir("events"), tree.listdir("tasks")) == ([], ["4242", "4400"])
    assert tree.stats()["events"] == 0


def test_a_name_that_the_daemon_removes_and_remakes_is_not_cached(mount, tmp_path):
    steps = [("rmdir", "events/e"), ("mkdir", "events/e"), ("rmdir", "tasks/7")]
    scenario = tmp_path / "s.toml"
    scenario.write_text(
        "[[task]]\npid = 7\n" + "".join(f'[[at]]\ntime = 5\n{a} = "{p}"\n' for a, p in steps)
    )
    tree = mount("--scenario", scenario)
    event = tree.open("cycles pid=7", "e")
    assert event.status["state"] == "ACTIVE"
    assert (tree.path / "tasks/7/comm").exists()

    tree.advance(5)

    assert event.status["state"] == "FREE"
    assert not (tree.path / "tasks/7/comm").exists()


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo 1 > events/e/ctl/enabel", "EACCES: events/e/ctl has no 'enabel'; did you mean"),
        ("echo 1 > events/e/ctl/enable", "EBADF: no event is open in e"),
        ("echo 1 > events/e/count", "EACCES: events/e/count is read-only"),
        ("mkdir events/@1.1", "EINVAL: names that start with @"),
        ("mkdir tasks/x", "EINVAL: a task's name"),
        ("mkdir sys/x", "EPERM: directories can be made only"),
        ("rm README", "EPERM: README is part of the machine"),
        ("mv events/e events/f", "EPERM: the machine's files cannot be renamed"),
        ("chmod 777 faults", "EPERM: modes and owners"),
    ],
)
def test_misuse_is_refused_with_a_reason(mount, script, reason):
    tree = mount()
    tree.mkdir("events/e")

    assert sh("dash", tree, script, check=False).returncode
    assert tree.text("error").startswith(reason)


def test_a_journal_replays_to_the_same_bytes(mount, tmp_path):
    flags = ("--seed", "7", "--rate", "cycles=1.5e9")
    tree = mount("--clock", "realtime", *flags)
    events = [tree.open(f"{SAMPLER},callchain cpu=0 inherit task pages=1") for _ in range(5)]
    tree.write("tasks/4242/ctl/fork", 77)
    tree.write("tasks/77/stacks", "x;y 1", append=True)
    while not events[0].status["lost"]:
        pass
    events[0].drain()
    tree.write("clock/mode", "manual")
    tree.advance("9ms")
    journal = tmp_path / "journal.toml"
    journal.write_text(tree.text("journal"))
    header = dict(line[2:].split(": ") for line in journal.read_text().splitlines()[3:5])

    replay = mount("--scenario", journal, *header["options"].split())
    replay.advance(header["end"])

    for event in events:
        for file in ("count", "truth", "perf.data", "ring"):
            assert replay.bytes(f"{event.path}/{file}") == event.bytes(file)


@pytest.mark.parametrize("milliseconds", [200, 5000])
def test_tail_and_tar_find_the_end_of_a_long_file(mount, milliseconds):
    tree = mount()
    event = tree.open(SAMPLER)
    tree.write("tasks/4300/stacks", "\n".join(f"main;f{n} 1" for n in range(milliseconds)))
    tree.advance(milliseconds * MS)

    printed = sh("dash", tree, f"tail -qn1 {event.path}/records tasks/4300/stacks").stdout
    archived = sh("dash", tree, f"tar c {event.path}/records | tar xO").stdout

    assert archived == event.text("records")
    assert printed.splitlines() == [
        archived.splitlines()[-1],
        f"main;f{milliseconds - 1} 1",
    ]


def test_one_huge_write_of_requests_is_not_cut_in_mid_line(mount):
    tree = mount()
    event = tree.open("dummy pid=4242 pages=256")

    (tree.path / event.path / "inject").write_text(
        '{"type": "LOST_SAMPLES", "lost": 12}\n' * 40_000
    )

    assert event.status["head"] == 16 * 40_000


def test_a_blank_request_is_reported(mount):
    tree = mount()

    sh("bash", tree, "echo > tasks/4242/ctl/exit")

    assert "only blank lines were written" in tree.text("error")

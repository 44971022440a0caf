"""Scenario files and journals: what they mean, however they were saved, and how they fail."""

import codecs
import os
import tomllib
from pathlib import Path

import pytest

from perffs import limits
from perffs.errors import StartError
from tests.support.commands import perffs
from tests.support.machine import MS, Event, key_values

SAMPLES = Path(__file__).with_name("samples")
SCENARIO = (SAMPLES / "scenario-1.toml").read_text()


def outcome(box):
    box.advance("20ms")
    files = ("comm", "maps", "rates", "stacks", "modes", "status")
    paths = [f"tasks/{tid}/{file}" for tid in box.listdir("tasks") for file in files]
    return {path: box.text(path) for path in [*paths, "events/c/count", "log"]}


def test_a_scenario_of_format_1_opens_whole(boot):
    seen = outcome(boot(scenario=str(SAMPLES / "scenario-1.toml")))

    assert seen["events/c/count"] == f"{10 * MS} {10 * MS} {10 * MS}\n"
    assert seen["tasks/4242/stacks"] == "main;parse 30\nmain;solve;dot 70\nmain;late 1\n"
    assert seen["tasks/4243/rates"].endswith("instructions 3000000000\ncpu/config=0x55/ 1.5\n")
    assert seen["tasks/4243/maps"].endswith(" /usr/bin/my worker\n")
    assert key_values(seen["tasks/4244/status"]) == {
        "comm": "idle one",
        "state": "sleeping",
        "pid": 4242,
        "tid": 4244,
        "ppid": 1,
        "uid": 1000,
        "cpu": 2,
        "cgroup": "/system.slice/app.service",
        "runtime": 0,
        "threads": 3,
        "memlock": 65536,
        "real": 0,
    }
    assert "tasks/9/comm" not in seen
    assert "refused" not in seen["log"]


def test_a_journal_of_format_1_replays(boot):
    box = boot(scenario=str(SAMPLES / "journal-1.toml"), rate=["cycles=1e9"])

    box.advance("5ms")

    assert [record["time"] / MS for record in Event(box, "s").records()] == [3, 3.5, 4, 4.5, 5]
    assert "refused" not in box.text("log")


def replaced(*pairs):
    text = SCENARIO
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    return text.encode()


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + SCENARIO.encode(),
        SCENARIO.encode("utf-16"),
        SCENARIO.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + SCENARIO.encode("utf-16-be"),
        replaced("\n", "\r\n"),
        replaced("\n", "\r"),
        replaced("\n", "  \n\n\t"),
        replaced("format = 1\n", ""),
        replaced("2e9", '"2_000_000_000"', "0.25", '"25%"', "65536", '"64 KiB"'),
        replaced("2e9", '"2G"', "3000000000", "0xb2d05e00", "pid = 4242", 'pid = "4242"'),
        replaced('"10ms"', '"0.01 s"', '"5ms"', "5_000_000", '"11ms"', '"11000 \u00b5s"'),
        replaced('"10ms"', "1e7", 'value = "0"', "value = false", '"events/c"', '"/events/c/"'),
        replaced(
            '["main;parse 30", "main;solve;dot 70"]',
            '"""\n main;parse  30\n\nmain; solve;dot\t7e1\n"""',
        ),
    ],
    ids=range(13),
)
def test_a_file_means_the_same_however_it_was_saved(boot, tmp_path, data):
    path = tmp_path / "my sc\u00e9nario.toml"
    path.write_bytes(data)

    assert outcome(boot(scenario=str(path))) == outcome(boot(SCENARIO))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[tasks]]", "unknown key 'tasks'; did you mean 'task'?"),
        ("[[task]]\n[[task]]\nstack = []", "task[1]: unknown key 'stack'; did you mean 'stacks'?"),
        (
            "[[task]]\nthreads = [{tid = 2, com = 'x'}]",
            "task[0].threads[0]: unknown key 'com'; did",
        ),
        ("[task]\npid = 1", "task: expected array, got table"),
        ("[[task]]\npid = 'abc'", "task[0].pid: expected int, got str"),
        ("[[task]]\npid = true", "task[0].pid: expected int, got bool"),
        ("[[task]]\npid = 5\n[[task]]\npid = 5", "task[1].pid: there is already a task 5"),
        ("[[task]]\ncpu = 4", "task[0].cpu: there is no CPU 4"),
        ("[[task]]\nkernel = 25", "task[0].kernel: a share of time must be from 0 to 1"),
        ("[[task]]\nkernel = 0.6\nguest = 0.6", "task[0].kernel: kernel, guest and guest_kernel"),
        ("[[task]]\nmaps = ['400000 r-xp']", "task[0].maps: '400000 r-xp' is not a line of"),
        ("[[task]]\nstacks = ['main']", "task[0].stacks: 'main' must be frames and a weight"),
        ("[[task]]\nnamespaces = {nett = 1}", "task[0].namespaces: unknown namespace 'nett'; did"),
        (
            "[rates]\ncycles = '1,000'",
            "rates: cycles: a rate must be a number, not '1,000' (a comma",
        ),
        ("[rates]\ncycles = -1", "rates: cycles: a rate must be from 0"),
        ("[rates]\ncycles = nan", "rates: cycles: a rate must be a number"),
        ("[rates]\ncycles = 1\nr3c = 2", "rates: cycles and r3c are one event"),
        ("[rates]\n'cycles:u' = 1", "rates: cycles:u has a modifier"),
        ("[rates]\ntask-clock = 1", "rates: task-clock has no rate"),
        ("[[at]]\ntime = 1.5\nmkdir = 'x'", 'at[0].time: 1.5 has no unit; write "1.5s"'),
        ("[[at]]\ntime = '5 parsecs'\nmkdir = 'x'", "at[0].time: a duration must be like"),
        ("[[at]]\nmkdir = 'x'", "at[0]: the key 'time' is missing"),
        ("[[at]]\ntime = 1\nwrite = 'faults'", "at[0]: write needs a value"),
        ("[[at]]\ntime = 1\nwrite = 'clock/advance'\nvalue = 1", "at[0]: a timed step cannot"),
        ("[[at]]\ntime = 1\nrmdir = '../x'", "at[0]: rmdir must be a path inside the tree"),
        ("machine = 'generik'", "machine: unknown machine 'generik'; did you mean 'generic'?"),
        ("format = 2", "format: this perffs reads format 1, not 2"),
        (
            "[[task]]\ncomm = worker",
            "not valid TOML: Invalid value (at line 2, column 8): 'comm = w",
        ),
    ],
)
def test_a_bad_file_gets_one_message_with_the_file_and_the_key(boot, tmp_path, text, message):
    path = tmp_path / "bad.toml"
    path.write_text(text + "\n")

    with pytest.raises(StartError) as caught:
        boot(scenario=str(path))

    assert str(caught.value).startswith(f"{path}: {message}")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": ["cycles"]}, "--rate cycles: must be EVENT=N"),
        ({"set": ["proc/sys/kernel/nmi_watchdg=1"]}, "did you mean 'nmi_watchdog'?"),
        ({"set": ["faults=call=opne"]}, "--set faults: unknown call 'opne'"),
        ({"set": ["/clock/advance=1s"]}, "--set clock/advance: the clock starts at 0"),
        ({"step": "0"}, "--step: a step cannot be 0"),
        ({"cpus": 0}, "--cpus: the number of CPUs must be from 1 to 4096"),
        ({"scenario": "dmeo"}, "did you mean 'demo'?"),
        ({"scenario": "/no/such.toml"}, "/no/such.toml: No such file"),
    ],
)
def test_a_bad_option_is_named(boot, options, message):
    with pytest.raises(StartError) as caught:
        boot(**options)

    assert message in str(caught.value)


def test_the_later_source_of_a_rate_wins(boot):
    box = boot(SCENARIO, rate=["instructions=4e9", "cpu/event=0xc4/=7e9"])
    box.spawn(1, cpu=3)
    requests = ["instructions pid=4242", "instructions pid=1", "branches pid=1", "r99 pid=1"]
    events = [box.open(request) for request in [*requests, "nest_mem/read/ cpu=0"]]

    box.advance("1ms")

    assert [event.value for event in events] == [3 * MS, 4 * MS, 7 * MS, 1000, 5000]


def test_a_refused_step_is_logged_and_later_ones_run(boot):
    box = boot("at = [{time = 1, rmdir = 'tasks/5'}, {time = 1, mkdir = 'tasks/5'}]")

    box.advance(1)

    assert "scenario: rmdir tasks/5 was refused: ENOENT" in box.text("log")
    assert box.listdir("tasks") == ["5"]


def test_a_journal_holds_a_refused_request_only_if_it_left_a_mark(box):
    event = box.open("dummy pid=100 comm")
    for flags in ("namespaces", "comm,mmap"):
        with pytest.raises(OSError):
            event.ctl("emit_sideband", f"pid=100 flags={flags}")

    assert "flags=namespaces" not in box.text("journal")
    assert "flags=comm,mmap" in box.text("journal")


def test_a_long_journal_has_each_step_once_and_in_order(box):
    box.mkdir("tasks/7")
    names = [f"name{n}" for n in range(600)]
    for name in names:
        box.write("tasks/7/comm", name)

    steps = tomllib.loads(box.text("journal"))["at"]

    assert [step["value"] for step in steps[-600:]] == names
    assert [step.get("write") for step in steps].count("tasks/7/comm") == 600


def test_a_full_journal_says_that_it_is_incomplete(box, monkeypatch):
    monkeypatch.setattr(limits, "JOURNAL_STEPS", 3)

    box.write("tasks/100/comm", "a\nb\nc\nd")

    assert box.text("journal").count("[[at]]") == 3
    assert "# This journal is incomplete" in box.text("journal")


def test_a_read_that_used_up_a_fault_is_replayed(boot, box):
    event = box.open("cycles pid=100")
    box.write("faults", "call=read times=1")
    with pytest.raises(OSError):
        event.count()

    assert Event(boot(box.text("journal")), event.name).count() == (0, 0, 0)


def test_a_comm_is_cut_at_15_bytes_but_status_stays_utf8(box):
    box.spawn(7, comm="\u00e9" * 8, sleeping=True)

    assert box.bytes("tasks/7/comm") == ("\u00e9" * 8).encode()[:15] + b"\n"
    assert "\u00e9" * 7 + "\ufffd" in box.text("tasks/7/status")
    assert "\u00e9" * 7 + "\ufffd" in box.open("cycles pid=7").status["why"]


def test_check_warns_of_a_step_that_would_be_refused(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text("[[at]]\ntime = '1h'\nwrite = 'proc/sys/kernel/nmi_watchdg'\nvalue = 1\n")

    done = perffs("check", path)

    assert done.stderr.startswith(f"perffs: {path}: warning: write proc/sys/kernel/nmi_watchdg")
    assert "did you mean 'nmi_watchdog'" in done.stderr


def test_check_refuses_an_empty_file(tmp_path):
    (tmp_path / "empty.toml").touch()

    assert "holds no key" in perffs("check", tmp_path / "empty.toml", check=False).stderr


def test_a_journal_names_its_machine(boot):
    assert tomllib.loads(boot(machine="ia64").text("journal"))["machine"] == "ia64"


@pytest.mark.parametrize("name", ["é" * 8, "a\u2028b", "a\x85b", "a\x0bb", "q'\\\\x"])
def test_no_name_breaks_a_status_or_a_replay(boot, name):
    box = boot()
    box.spawn(6, comm=name)
    box.write("tasks/6/comm", name)

    status = box.text("tasks/6/status")

    assert len(status.splitlines()) == status.count("\n")
    assert boot(box.text("journal")).text("tasks/6/status") == status


def test_a_slot_whose_name_is_not_utf8_is_refused(boot):
    with pytest.raises(OSError, match="not UTF-8"):
        boot().mkdir("events/" + os.fsdecode(b"a\xffb"))

"""Past a cap, the refusal is quick and names it. Each case runs under limits on memory and time."""

import errno
import re
import resource

import pytest

from perffs import limits
from tests.support.commands import REPO, perffs
from tests.support.machine import fails_with


def confined():
    resource.setrlimit(resource.RLIMIT_AS, (limits.GIB, limits.GIB))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def task_with(key, lines):
    return f"[[task]]\n{key} = '''\n" + "\n".join(lines) + "'''"


@pytest.mark.parametrize(
    ("text", "cap"),
    [
        (lambda: "#" * (limits.FILE_BYTES + 1), limits.FILE_BYTES),
        (lambda: "task = " + "[" * 100_000, limits.NESTING),
        (lambda: "task = " + "[" * 20 + "]" * 20, limits.NESTING),
        (lambda: "a." * 1_000_000 + "a = 1", limits.NESTING),
        (lambda: "x = {" + "a." * 1_000_000 + "a = 1}", limits.NESTING),
        (lambda: "[rates]\ncycles = " + "9" * 1_000_000, limits.NUMBER_CHARS),
        (lambda: "[rates]\ncycles = 0x" + "f" * 1_000_000, limits.NUMBER_CHARS),
        (lambda: "[rates]\ncycles = 1e999999999", "limit of 99"),
        (lambda: "[rates]\ncycles = 1e-25", limits.DECIMALS),
        (lambda: "[topology]\ncpus = 1000000000", limits.CPUS),
        (lambda: "[topology]\nsocket_cpus = ['0-999999999999']", limits.CPUS - 1),
        (lambda: "[[task]]\n" * (limits.TASKS + 1), limits.TASKS),
        (lambda: f"[[task]]\npid = 1\nthreads = {list(range(2, limits.TASKS + 2))}", limits.TASKS),
        (lambda: task_with("stacks", ["x" * limits.LINE_BYTES + " 1"]), limits.LINE_BYTES),
        (lambda: task_with("stacks", ["f;" * limits.STACK_DEPTH + "f 1"]), limits.STACK_DEPTH),
        (lambda: task_with("stacks", ["f 1"] * (limits.STACKS + 1)), limits.STACKS),
        (
            lambda: task_with("maps", (f"{n}000-{n}800 r--p 0 0:0 0" for n in range(65_531))),
            limits.MAPPINGS,
        ),
    ],
)
def test_a_file_past_a_cap(tmp_path, text, cap):
    path = tmp_path / "huge.toml"
    path.write_text(text())

    done = perffs("check", path, check=False, preexec_fn=confined)

    assert done.returncode == 1
    assert done.stderr.startswith(f"perffs: {path}: ")
    assert str(cap) in done.stderr
    assert len(done.stderr) < 400


def test_an_endless_file():
    done = perffs("check", "/dev/zero", check=False, preexec_fn=confined)

    assert str(limits.FILE_BYTES) in done.stderr


def test_ring_memory(box):
    with fails_with(errno.ENOMEM, str(limits.RING_BYTES)):
        box.open(f"dummy pid=100 pages={2**62}")
    for _ in range(8):
        box.open(f"dummy pid=100 pages={limits.RING_BYTES // 4096}")

    with fails_with(errno.ENOMEM, str(limits.TOTAL_RING_BYTES)):
        box.open("dummy pid=100 pages=1")


@pytest.mark.parametrize(
    ("cap", "code", "add_one"),
    [
        ("SLOTS", errno.EMFILE, lambda box, n: box.mkdir(f"events/{n}")),
        ("EVENTS", errno.EMFILE, lambda box, n: box.open("dummy cpu=0")),
        ("TASKS", errno.EAGAIN, lambda box, n: box.mkdir(f"tasks/{n + 1}")),
        ("FAULTS", errno.E2BIG, lambda box, n: box.write("faults", "call=qsi", append=True)),
    ],
)
def test_a_table_past_its_cap(boot, monkeypatch, cap, code, add_one):
    monkeypatch.setattr(limits, cap, 5)
    box = boot()
    for n in range(5):
        add_one(box, n)

    with fails_with(code, "past the limit of 5"):
        add_one(box, 5)


def test_a_fork_cannot_inherit_past_the_cap_on_events(box, monkeypatch):
    monkeypatch.setattr(limits, "EVENTS", 5)
    box.group(3, "dummy pid=100 inherit")

    with fails_with(errno.ENOMEM, "past the limit of 5"):
        box.write("tasks/100/ctl/fork", 101)

    assert box.listdir("tasks") == ["100"]


def test_a_line_that_never_ends(mount):
    tree = mount()

    for path in ("tasks/4242/stacks", "clock/advance"):
        with open(tree.path / path, "wb", buffering=0) as file, fails_with(errno.E2BIG):
            for _ in range(limits.LINE_BYTES // 4096 + 1):
                file.write(b"x" * 4096)
        assert str(limits.LINE_BYTES) in tree.text("error")


def test_time_ends(box):
    box.advance(limits.TIME_NS)

    with fails_with(errno.E2BIG, str(limits.TIME_NS)):
        box.advance(1)


def test_the_manual_states_every_cap():
    page = (REPO / "docs/limits.md").read_text()
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*\d", page)}
    for number, unit in re.findall(r"(\d+) ([KMG])iB", page):
        stated.add(int(number) * getattr(limits, f"{unit}IB"))
    stated |= {int(base) ** int(power) for base, power in re.findall(r"(\d+)\^(\d+)", page)}

    caps = {name: value for name, value in vars(limits).items() if re.fullmatch("[A-Z_]{4,}", name)}
    assert [name for name, value in caps.items() if not {value, value + 1} & stated] == []

"""Each dimension that has a cap, at its usual size and at ten times that."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from ..daemons import Tree, mounted
from ..figures import seconds, tenfold

IDLE = ("--clock", "manual", "--scenario", "idle")
LEAST_MEGABYTES = 1  # below this, the allocator's own steps are all that would be measured
SAMPLER = "cycles pid=1 sample_period=1e6 sample_type=ip,tid,callchain comm mmap2"


def _lines(tree: Tree, path: str, lines: Iterator[str]) -> None:
    """One write for each line, as a shell loop makes them."""
    with open(tree.path / path, "ab", buffering=0) as file:
        for line in lines:
            file.write(f"{line}\n".encode())


def _tasks(tree: Tree, count: int) -> None:
    _lines(tree, "spawn", ("{}" for _ in range(count)))
    tree.write("clock/advance", "100ms")


def _slots(tree: Tree, count: int) -> None:
    for n in range(count):
        tree.open(str(n), "task-clock pid=1")


def _copies(tree: Tree, count: int) -> None:
    event = tree.open("e", "cycles pid=1 inherit")
    _lines(tree, "tasks/1/ctl/fork", ("1" for _ in range(count)))
    tree.write("clock/advance", "100ms")
    (event / "count").read_bytes()


def _mappings(tree: Tree, count: int) -> None:
    tree.open("e", SAMPLER)
    starts = range(1 << 32, (1 << 32) + count * 0x2000, 0x2000)
    lines = (f"{start:x}-{start + 0x1000:x} r-xp 0 8:2 7 /lib/{start:x}.so" for start in starts)
    _lines(tree, "tasks/1/ctl/mmap", lines)


def _sampled(tree: Tree, request: str = SAMPLER) -> None:
    event = tree.open("e", request)
    tree.write("clock/advance", "10ms")
    (event / "perf.data").read_bytes()


def _stacks(tree: Tree, count: int) -> None:
    """Each brings a function name of its own."""
    _lines(tree, "tasks/1/stacks", (f"main;f{n} 1" for n in range(count)))
    _sampled(tree)


def _frames(tree: Tree, count: int) -> None:
    stack = ";".join(f"f{n}" for n in range(count))
    _lines(tree, "tasks/1/stacks", (f"{stack};leaf{n} 1" for n in range(20)))
    _sampled(tree)


def _branches(tree: Tree, count: int) -> None:
    _lines(tree, "tasks/1/branches", (f"cond f{n} f{n + 1}" for n in range(count)))
    _sampled(tree, "cycles pid=1 sample_period=1e6 sample_type=branch_stack branch_sample_type=any")


def _accesses(tree: Tree, count: int) -> None:
    _lines(tree, "tasks/1/accesses", (f"load {0x2000000 + 64 * n:#x}" for n in range(count)))
    _sampled(tree, "cpu/mem-loads/pp pid=1 sample_period=1000 sample_type=addr,data_src")


def _kernel_frames(tree: Tree, count: int) -> None:
    tree.write("tasks/1/modes", "kernel=1")
    tree.write("tasks/1/frames", "r15=0x13c00")
    _lines(tree, "tasks/1/frames", (f"{0x13C00 + 8 * n:#x} back=0 ret=10" for n in range(count)))
    _sampled(tree, "cpu-clock pid=1 sample_period=1e6 sample_type=callchain")


def _perfmon_buffers(tree: Tree, count: int) -> None:
    for pid in range(100, 100 + count):
        tree.write("spawn", f'{{"pid": {pid}}}')
        tree.write("perfmon/create", f"pid={pid} entries=100 pmds=0x20")


def _rates(tree: Tree, count: int) -> None:
    _lines(tree, "tasks/1/rates", (f"r{0x100 + n:x} 1e6" for n in range(count)))


def _faults(tree: Tree, count: int) -> None:
    _lines(tree, "faults", (f"call=mmap skip={n}" for n in range(count)))
    _slots(tree, 20)


def _cgroups(tree: Tree, count: int) -> None:
    for n in range(count):
        tree.write("spawn", json.dumps({"cgroup": f"/{n}", "cpu": 1}))
        tree.open(str(n), f"cycles cpu=1 cgroup=/{n}")
    tree.write("clock/advance", "100ms")


def _journal(tree: Tree, count: int) -> None:
    _lines(tree, "tasks/1/comm", (f"name{n}" for n in range(count)))
    (tree.path / "journal").read_bytes()


def _in_a_mount(work: Callable[[Tree, int], None], count: int) -> tuple[float, float]:
    with mounted(*IDLE, "--machine", _MACHINES.get(work, "generic")) as tree:
        tree.write("spawn", '{"pid": 1}')
        idle = tree.megabytes()
        taken = seconds(partial(work, tree, count))
        return taken, max(LEAST_MEGABYTES, tree.megabytes("VmHWM") - idle)


def _start_and_find(*flags: object) -> tuple[float, float]:
    """The daemon's CPU time to start and be walked, and its memory, beyond an empty one's."""

    def cost(*flags: object) -> tuple[float, float]:
        with mounted(*IDLE, *flags) as tree:
            subprocess.run(["find", tree.path], stdout=subprocess.DEVNULL, check=True)
            return tree.cpu_seconds(), tree.megabytes("VmHWM")

    (time, memory), (base_time, base_memory) = cost(*flags), cost()
    return max(time - base_time, base_time / 10), max(LEAST_MEGABYTES, memory - base_memory)


def _from_a_file(flag: str, text: Callable[[int], str], count: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "file.toml")
        path.write_text(text(count))
        return _start_and_find(flag, path)


def _pmus(count: int) -> str:
    """Each has many events, so that a hundred cost more than the noise of a start."""
    events = "".join(f'events.e{n} = "config={n}"\n' for n in range(50))
    tables = (f'[[pmu]]\nname = "box_{n}"\ndriver = "counting"\n{events}' for n in range(count))
    return 'extends = "generic"\n' + "".join(tables)


def _steps(count: int) -> str:
    return "".join(f'[[at]]\ntime = {n + 1}\nmkdir = "events/{n}"\n' for n in range(count))


_MACHINES = {
    _branches: "intel-skylake",
    _accesses: "intel-skylake",
    _kernel_frames: "s390-z16",
    _perfmon_buffers: "ia64",
}
_IN_A_MOUNT = {
    "tasks": ("tasks", 1000, _tasks),
    "slots": ("slots with an event", 1000, _slots),
    "copies": ("inherited copies", 1000, _copies),
    "mappings": ("mappings", 1000, _mappings),
    "stacks": ("stacks and function names", 2000, _stacks),
    "frames": ("frames in a stack", 400, _frames),
    "branches": ("lines of branches", 400, _branches),
    "accesses": ("lines of accesses", 400, _accesses),
    "kernel-frames": ("lines of s390's frames", 400, _kernel_frames),
    "perfmon": ("perfmon buffers", 200, _perfmon_buffers),
    "rates": ("rates of a task", 200, _rates),
    "faults": ("fault rules", 100, _faults),
    "cgroups": ("cgroups with an event", 200, _cgroups),
    "journal": ("steps in the journal", 2000, _journal),
}
ROWS = {
    name: partial(tenfold, what, size, partial(_in_a_mount, work), rounds=3)
    for name, (what, size, work) in _IN_A_MOUNT.items()
} | {
    "cpus": partial(tenfold, "CPUs, start and find", 400, partial(_start_and_find, "--cpus"), 3),
    "pmus": partial(tenfold, "PMUs", 100, partial(_from_a_file, "--machine", _pmus), 3),
    "file": partial(tenfold, "timed steps", 30000, partial(_from_a_file, "--scenario", _steps), 3),
}

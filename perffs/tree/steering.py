"""rivals and programs/: files that make life hard for a program that has not started yet."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from perffs import limits
from perffs.errors import invalid, unknown
from perffs.kernel import Kernel, Rival
from perffs.text import format_cpu_list, parse_cpu_list, parse_int, parse_pairs, split_words
from perffs.tree.nodes import Dir, File, ListFile
from perffs.tree.tree import Tree

_KINDS = ("pinned", "flexible")


class _Line(NamedTuple):
    rule: Rival

    def __str__(self) -> str:
        pinned, cpus, counters = self.rule
        words = ["pinned" if pinned else "flexible"]
        if cpus is not None:
            words.append(f"cpu={format_cpu_list(cpus)}")
        if counters is not None:
            words.append(f"counters={counters}")
        return " ".join(words)


def _parse(kernel: Kernel, text: str) -> _Line:
    kind, *words = split_words(text) or [""]
    if kind not in _KINDS:
        raise unknown("kind of rival", kind, _KINDS)
    pairs = parse_pairs(words, ("cpu", "counters") if kind == "pinned" else ("counters",))
    if not (most := kernel.most_counters):
        raise invalid(f"{kernel.world.machine.name} has no counters that events compete for")
    cpus = counters = None
    if "cpu" in pairs:
        cpus = tuple(kernel.world.cpu(cpu).index for cpu in parse_cpu_list(pairs["cpu"], "cpu"))
        if not cpus:
            raise invalid("cpu= needs a list, such as 0,2-3; leave it out for every CPU")
    if "counters" in pairs:
        counters = parse_int(pairs["counters"], "counters", 1, most)
    return _Line(Rival(kind == "pinned", cpus, counters))


def rivals_file(kernel: Kernel) -> ListFile:
    def apply(lines: Sequence[_Line], replace: bool) -> None:
        rules = [*(() if replace else kernel.rivals), *(line.rule for line in lines)]
        limits.check(len(rules), limits.RIVALS, "rivals")
        kernel.set_rivals(rules)

    return ListFile(lambda: map(_Line, kernel.rivals), partial(_parse, kernel), apply)


def programs_dir(tree: Tree) -> Dir:
    """Real tasks have ids that no scenario can know, so this stands for all of them."""
    world = tree.world

    def show() -> str:
        return f"{tree.programs_cpu.index if tree.programs_cpu else -1}\n"

    def move(text: str) -> None:
        index = parse_int(text, "a CPU", -1, limits.CPUS)
        tree.programs_cpu = cpu = None if index == -1 else world.online_cpu(index)
        for task in list(world.tasks.values()):
            if cpu and task.real and task.alive:
                world.migrate(task, cpu)

    return Dir({"cpu": File(show, move)})

"""Telling a program's mappings from those of the engine that it shares a process with."""

from collections.abc import Iterable

from perffs.run.engine import slot
from perffs.run.engine.slot import Layout
from perffs.world.memory import Mapping

_ENGINES_NAMES = ("[stack]", "[heap]", "[vsyscall]", f"/memfd:{slot.NAME} (deleted)")


def programs_own(mappings: Iterable[Mapping], layout: Layout) -> list[Mapping]:
    own = []
    for mapping in mappings:
        if mapping.name in _ENGINES_NAMES or mapping.name.startswith(("[vdso", "[vvar")):
            continue
        if any(mapping.start in addresses for addresses in layout.engines):
            continue
        # To the host, the heap and the stack that Valgrind made are anonymous memory.
        if not mapping.name and mapping.start <= layout.stack < mapping.end:
            mapping = mapping._replace(perms="rw-p", name="[stack]")
        elif not mapping.name and mapping.start <= layout.heap < mapping.end:
            mapping = mapping._replace(perms="rw-p", name="[heap]")
        own.append(mapping)
    return own

"""symfs/: a symbol file for each simulated program, at the path that its mappings name."""

import itertools
from functools import partial

from perffs.abi.elf import symbol_file
from perffs.config.schema import is_file_name
from perffs.tree.nodes import Dir, File, Node
from perffs.world.world import World

_KERNEL = "vmlinux"  # of the places where perf looks, the only one that it takes from --symfs


class _Programs:
    """Programs are only ever added, so each look at the tree files just the new ones."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.root = self._directory()
        self.root.entries[_KERNEL] = File(self._kernel, mappable=True)
        self._filed = 0

    def _directory(self) -> Dir:
        def current() -> dict[str, Node]:
            self._catch_up()
            return directory.entries

        directory: Dir = Dir(names=current, find=lambda name: current().get(name))
        return directory

    def _catch_up(self) -> None:
        paths = self.world.symbols.files
        for path in reversed(list(itertools.islice(reversed(paths), len(paths) - self._filed))):
            self._file(path)
        self._filed = len(paths)

    def _file(self, path: str) -> None:
        """A path that could lead out of symfs, or that no directory could hold, gets no file."""
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if not parts or not all(map(is_file_name, parts)):
            return
        directory = self.root
        for part in parts[:-1]:
            below = directory.entries.setdefault(part, self._directory())
            if not isinstance(below, Dir):
                return
            directory = below
        directory.entries.setdefault(parts[-1], File(partial(self._program, path), mappable=True))

    def _kernel(self) -> bytes:
        symbols, arch = self.world.symbols, self.world.machine.architecture
        functions = list(symbols.kernel.values())
        return symbol_file(functions, arch, symbols.kernel_build_id(), symbols.kernel_text)

    def _program(self, path: str) -> bytes:
        symbols = self.world.symbols
        spaces = (task.memory for task in self.world.tasks.values() if task.memory)
        build_id = next((one.build_ids[path] for one in spaces if path in one.build_ids), b"")
        functions = list(symbols.files[path].values())
        return symbol_file(functions, self.world.machine.architecture, build_id)


def symfs_dir(world: World) -> Dir:
    return _Programs(world).root

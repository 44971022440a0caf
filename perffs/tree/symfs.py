"""symfs/: a symbol file for each simulated program, at the path that its mappings name."""

from collections.abc import Iterator

from perffs.abi.elf import symbol_file
from perffs.config.schema import is_file_name
from perffs.tree.nodes import Dir, File, Node
from perffs.world.world import World

_KERNEL = "/vmlinux"  # of the places where perf looks, the only one that it takes from --symfs
Parts = tuple[str, ...]


def _paths(world: World) -> Iterator[tuple[Parts, str]]:
    """A path that could lead out of symfs, or that no directory could hold, gets no file."""
    for path in (*world.symbols.files, _KERNEL):
        parts = tuple(part for part in path.split("/") if part not in ("", "."))
        if parts and all(map(is_file_name, parts)):
            yield parts, path


def _content(world: World, path: str) -> bytes:
    symbols, arch = world.symbols, world.machine.arch
    if path not in symbols.files:
        return symbol_file(list(symbols.kernel.values()), arch, base=symbols.kernel_text)
    spaces = (task.memory for task in world.tasks.values() if task.memory)
    build_id = next((space.build_ids[path] for space in spaces if path in space.build_ids), b"")
    return symbol_file(list(symbols.files[path].values()), arch, build_id)


def symfs_dir(world: World, prefix: Parts = ()) -> Dir:
    depth = len(prefix)

    def below() -> dict[str, str | None]:
        """Each entry, with its program's path if it is a file."""
        entries: dict[str, str | None] = {}
        for parts, path in _paths(world):
            if parts[:depth] == prefix and len(parts) > depth:
                entries.setdefault(parts[depth], path if len(parts) == depth + 1 else None)
        return entries

    def find(name: str) -> Node | None:
        entries = below()
        if (path := entries.get(name)) is not None:
            return File(lambda: _content(world, path), mappable=True)
        return symfs_dir(world, (*prefix, name)) if name in entries else None

    return Dir(names=below, find=find)

"""A copy of the tree's sys/ and proc/ in ordinary files, kept up to date."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable

from perffs.config.schema import is_file_name
from perffs.machine.files import Files
from perffs.machine.handles import whole
from perffs.tree.nodes import Content, Dir, File, Link, Node

Entry = bytes | Link | None  # None is a directory
_OF_ONE_CPU = "sys/devices/system/cpu/cpu"
_is_file_name = functools.lru_cache(maxsize=1024)(is_file_name)  # each CPU has the same names


class Mirror:
    """It reads the tree at once, which can be done before there is a directory to write to."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._directory = -1
        self._newest_first = False
        self._read_tree()

    def lay_out(self, directory: int) -> None:
        self._directory = directory
        self._newest_first = self._lists_newest_first()
        self._write_changes({})
        self.refresh()

    def _lists_newest_first(self) -> bool:
        """A tmpfs lists by age, in an order that depends on the host's release."""
        names = ["older", "newer"]
        for name in names:
            os.mkdir(name, dir_fd=self._directory)
        listed = [name for name in os.listdir(self._directory) if name in names]
        for name in names:
            os.rmdir(name, dir_fd=self._directory)
        return listed != names

    def refresh(self) -> None:
        """All else in these directories follows from the files that can be written."""
        if any(show() != shown for show, shown in self._settings):
            old = self._entries
            self._read_tree()
            self._write_changes(old)

    def _read_tree(self) -> None:
        self._entries: dict[str, Entry] = {}  # each directory comes before what is in it
        self._settings: list[tuple[Callable[[], Content], Content]] = []
        self._sources: dict[str, object] = {}  # files with one source always have one content
        root = self._files.root.directory()
        for top in ("sys", "proc"):
            self._add(top, root.find(top))

    def _add(self, path: str, node: Node | None) -> None:
        if isinstance(node, Dir):
            self._entries[path] = None
            for name in filter(_is_file_name, node.names()):
                self._add(f"{path}/{name}", node.find(name))
        elif isinstance(node, Link):
            self._entries[path] = node
        elif isinstance(node, File) and node.show is not None:
            content = node.show() if callable(node.show) else node.show
            if node.store and callable(node.show):
                self._settings.append((node.show, content))
            self._entries[path] = whole(content)
            if path.startswith(_OF_ONE_CPU):
                self._sources[path] = node.show

    def _in_order_of_making(self) -> Iterable[str]:
        """So that each directory lists as the tree's does."""
        if not self._newest_first:
            return self._entries
        backwards = reversed(self._entries)
        return sorted(backwards, key=lambda path: path.count("/"))  # but parents first

    def _write_changes(self, old: dict[str, Entry]) -> None:
        for path in reversed(old):
            if path not in self._entries:
                with contextlib.suppress(FileNotFoundError):
                    (os.rmdir if old[path] is None else os.unlink)(path, dir_fd=self._directory)
        originals: dict[object, str] = {}
        with contextlib.suppress(FileNotFoundError):  # the program has ended
            for path in self._in_order_of_making():
                entry = self._entries[path]
                original = originals.setdefault(self._sources.get(path, path), path)
                if path not in old and original != path and self._link(original, path):
                    continue
                if path not in old or old[path] != entry:
                    self._write(path, entry)

    def _link(self, original: str, path: str) -> bool:
        """Most of a CPU's files are some other CPU's too, and a link costs far less than a copy."""
        try:
            os.link(original, path, src_dir_fd=self._directory, dst_dir_fd=self._directory)
        except OSError:  # too many links, say
            return False
        return True

    def _write(self, path: str, entry: Entry) -> None:
        if entry is None:
            os.mkdir(path, dir_fd=self._directory)
            os.chmod(path, 0o755, dir_fd=self._directory)
        elif isinstance(entry, Link):
            os.symlink(entry.target, path, dir_fd=self._directory)
        else:
            # In place, since a file under /proc is shown by a mount of that very inode.
            fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, dir_fd=self._directory)
            try:
                os.fchmod(fd, 0o644)
                os.ftruncate(fd, os.write(fd, entry))
            finally:
                os.close(fd)

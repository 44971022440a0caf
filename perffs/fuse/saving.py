"""Creating, removing and renaming files, which in this tree are only ways to save one."""

import errno

from perffs.errors import PerfError
from perffs.fuse import clients
from perffs.fuse.scratch import Scratches
from perffs.machine.files import Files, Ref, is_writable
from perffs.tree.nodes import Work


class Saving:
    def __init__(self, files: Files) -> None:
        self.scratches = Scratches()
        self._files = files
        # Each mv's pid, and the path that it believes it has removed.
        self._being_replaced: dict[int, str] = {}

    def find(self, directory: Ref, name: str, pid: int = 0) -> Ref | None:
        """A file of the tree or a scratch file, as that process is to see them."""
        if scratch := self.scratches.find(directory, name):
            return scratch.ref
        ref = directory.child(name)
        return None if ref and self._being_replaced.get(pid) == ref.path else ref

    def unlink(self, directory: Ref, name: str, pid: int) -> None:
        if self.scratches.remove(directory, name):
            return
        target = directory.child(name)
        if target and is_writable(target.node) and clients.is_mv(pid):
            self._being_replaced[pid] = target.path
        else:
            self._files.unlink(directory, name)

    def create(self, directory: Ref, name: str, pid: int) -> None:
        """Afterwards, `find` finds it."""
        if directory.child(name):
            self._being_replaced.pop(pid, None)
        else:
            self._make_scratch(directory, name, b"")

    def rename(self, source: Ref, old_name: str, directory: Ref, new_name: str) -> Work:
        """Onto a file of the tree, this writes to it. From one, it makes a backup copy."""
        scratch = self.scratches.find(source, old_name)
        original, target = source.child(old_name), directory.child(new_name)
        if scratch and target:
            yield from self._files.write(target.path, bytes(scratch.data))
        elif scratch:
            self._make_scratch(directory, new_name, bytes(scratch.data))
        elif original and is_writable(original.node) and not target:
            self._make_scratch(directory, new_name, self._files.read(original.path))
        else:
            refusal = PerfError(errno.EPERM, "the machine's files cannot be renamed")
            raise self._files.refused(directory, refusal)
        self.scratches.remove(source, old_name)

    def _make_scratch(self, directory: Ref, name: str, data: bytes) -> None:
        try:
            self.scratches.make(directory, name, data)
        except PerfError as error:
            raise self._files.refused(directory, error) from None

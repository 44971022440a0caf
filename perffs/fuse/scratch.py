"""Scratch files, which let editors and `sed -i` save as they do on a disk.

Such tools write a temporary file beside the real one and rename it over that, and they keep
backups and lock files there. A scratch file exists only in the mount and means nothing to the
machine. Renaming one onto a file of the tree writes its content to that file.

Only names that such tools use may be made. Any other is more likely a typing mistake, which must
fail, and not quietly become a file that does nothing.
"""

import errno
import re

from perffs import limits
from perffs.machine.files import Files, Ref, is_writable
from perffs.machine.handles import Handle
from perffs.tree.nodes import File, Scope, Work

# Those of sed -i, perl -i, mktemp and GNOME's editors.
_TEMPORARY = re.compile(r"(sed|XX|\.goutputstream-)[0-9A-Za-z]{6}|\.?tmp.*")
# rates.new, rates~, .rates.swp, #rates#
_DERIVED = re.compile(r"[.#]?(?P<original>[^.~#]+)([~#].*|\..+)")
_MOST_FILES = 256


class Scratch(Scope):
    def __init__(self, directory: Ref, name: str, data: bytes) -> None:
        super().__init__()
        self.data = bytearray(data)
        self.ref = Ref(f"{directory.path}/{name}", File(lambda: bytes(self.data), sized=True), self)


class ScratchHandle(Handle):
    def __init__(self, files: Files, scratch: Scratch) -> None:
        super().__init__(files, scratch.ref)
        self._data = scratch.data

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset : offset + size])

    def write_at(self, offset: int, data: bytes) -> Work:
        self.resize(max(len(self._data), offset + len(data)))
        self._data[offset : offset + len(data)] = data
        return iter(())

    def resize(self, size: int) -> None:
        limits.check(size, limits.FILE_BYTES, "bytes in a scratch file", errno.EFBIG)
        self._data[size:] = bytes(max(0, size - len(self._data)))


class Scratches:
    def __init__(self) -> None:
        self._by_place: dict[tuple[str, Scope, str], Scratch] = {}

    def find(self, directory: Ref, name: str) -> Scratch | None:
        return self._by_place.get((directory.path, directory.scope, name))

    def names(self, directory: Ref) -> list[str]:
        place = (directory.path, directory.scope)
        return [name for path, scope, name in self._by_place if (path, scope) == place]

    def make(self, directory: Ref, name: str, data: bytes) -> None:
        if not _is_scratch_name(directory, name):
            raise directory.missing(name, errno.EACCES)
        self.remove(directory, name)
        for place in [place for place in self._by_place if place[1].gone]:
            del self._by_place[place]
        limits.check(len(self._by_place) + 1, _MOST_FILES, "scratch files", errno.ENOSPC)
        self._by_place[directory.path, directory.scope, name] = Scratch(directory, name, data)

    def remove(self, directory: Ref, name: str) -> bool:
        """False if there is none. One that is open can still be used."""
        return self._by_place.pop((directory.path, directory.scope, name), None) is not None


def _is_scratch_name(directory: Ref, name: str) -> bool:
    if _TEMPORARY.fullmatch(name):
        beside = list(directory.directory().names())
    elif derived := _DERIVED.fullmatch(name):
        beside = [derived["original"]]
    else:
        return False
    return any(ref and is_writable(ref.node) for ref in map(directory.child, beside))

"""The machine's files at their real paths, for a host that allows no mount namespace.

The mirror lies in a scratch directory, and every path that a program uses is looked up here. The
view is the one that namespace.py builds from mounts. Three kinds of path occur:

    shown   what the program believes in            /sys/devices/cpu/type
    real    where that lies on the host             /dev/shm/perffs-x/sys/devices/cpu/type
    given   what it passed: relative, or by links   ../devices/cpu/type
"""

import errno
import os
import posixpath

from perffs.run.launch import layout

_MOST_LINKS = 40  # MAXSYMLINKS


def _is_under(path: str, *tops: str) -> bool:
    return any(path == top or path.startswith(f"{top}/") for top in tops)


class Overlay:
    def __init__(self, root: str) -> None:
        """`root` already holds the mirror."""
        self.root = root
        emptied = () if layout.shows_host_tracefs(root) else layout.EMPTIED
        self._replaced = [path for path in (*layout.REPLACED, *emptied) if os.path.exists(path)]
        if layout.stand_in_for_debugfs(root):
            self._replaced.append(layout.DEBUGFS)
        kept = [path for path in layout.host_directories() if not os.path.lexists(root + path)]
        self._kept = tuple(f"{path}/" for path in kept)
        for path in (*self._replaced, *kept):  # a kept one is there only to be listed
            os.makedirs(root + path, exist_ok=True)

    def shown(self, real: str) -> str:
        return real.removeprefix(self.root) or "/" if self.holds(real) else real

    def holds(self, real: str) -> bool:
        return _is_under(real, self.root)

    def _real(self, shown: str) -> str:
        """For a path that has no links, except perhaps at its end."""
        if not _is_under(shown, *self._replaced):
            return self.root + shown if os.path.isfile(self.root + shown) else shown
        return shown if f"{shown}/".startswith(self._kept) else self.root + shown

    def resolve(self, directory: str, given: str, *, follow: bool) -> str | None:
        """The real path of `given`, which starts from the real `directory` if it is relative.

        None if the host's kernel gets there by itself. `follow` is about a link at the end.
        Raises the OSError of a lookup that fails on the way.
        """
        if given.startswith("/"):
            directory = "/"
        here, names = self.shown(directory), given.split("/")
        entered = self.holds(directory)  # the kernel's own walk would differ from ours
        links = 0
        while names:
            name = names.pop(0)
            if name in ("", ".", ".."):
                if entered and _is_under(here, "/sys"):
                    os.stat(f"{self._real(here)}/")  # it must be a directory
                here = posixpath.dirname(here) if name == ".." else here
                continue
            parent, here = here, posixpath.join(here, name)
            if not _is_under(here, "/sys"):
                continue  # links elsewhere are the kernel's business, /proc/self above all
            real = self._real(here)
            entered |= real != here and here not in layout.MERGED
            if (names or follow) and os.path.islink(real):
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                target = os.readlink(real)
                here, names = "/" if target.startswith("/") else parent, target.split("/") + names
        if not (here == "/" or _is_under(here, "/sys", "/proc")):
            return None
        real = self._real(here)
        return real if entered or real != here else None

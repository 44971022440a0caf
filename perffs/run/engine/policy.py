"""Which programs run under the engine."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

_PERF = re.compile(r"perf(_[0-9.]+)?")  # Debian used to add the kernel's version


class Policy:
    """A process cannot enter the engine later, so this is decided at each exec."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = patterns
        self.unmatched = dict.fromkeys(patterns)

    def includes(self, path: str, execve_path: str, cwd: str) -> bool:
        """`path` is the file that was loaded. `execve_path` may be a link to it, or a script."""
        if not self._patterns:
            return not _PERF.fullmatch(os.path.basename(path))
        paths = (path, os.path.normpath(os.path.join(cwd, execve_path)))
        names = {*paths, *map(os.path.basename, paths), execve_path}
        matching = [one for one in self._patterns if any(fnmatchcase(name, one) for name in names)]
        for pattern in matching:
            self.unmatched.pop(pattern, None)
        return bool(matching)

"""Replacing the cpuid instructions of perf, PAPI and libpfm4 with instructions that fault.

That is all there is on a host that cannot trap cpuid. It is done on other hosts too, since libpfm
may have to see another model than the rest of the program. A patch says by itself which view is
wanted, so nothing has to be remembered across forks.

libpfm is also told its model by $LIBPFM_FORCE_PMU, which serves processes that we cannot trace, but
which switches off its generic and uncore events. So a process whose libpfm has been patched has
that variable renamed.
"""

import contextlib
import os
from collections.abc import Iterator

from perffs.host import memory, patching, procfs
from perffs.run.identity.binaries import CPUID, Binaries
from perffs.run.threads.mappings import mappings_of
from perffs.world.memory import Mapping

# hlt, which faults as a trapped cpuid does, and a byte that is never executed.
AS_MACHINE, AS_FOR_LIBPFM = b"\xf4\xa2", b"\xf4\xa3"

_FORCING, _HARMLESS = b"LIBPFM_FORCE_PMU=", b"PERFFS_PFM_MODEL="


def _code_of(tid: int) -> Iterator[tuple[Mapping, str]]:
    """Each executable mapping of a file, and a path by which we can reach that file."""
    for mapping in mappings_of(tid):
        if mapping.executable and mapping.name.startswith("/"):
            yield mapping, f"/proc/{tid}/root{mapping.name}"


def _replace(tid: int, start: int, offset: int, size: int, sites: list[int], new: bytes) -> bool:
    """In the mapping at `start` of so many bytes of the file, from `offset`. False if in none."""
    replaced = False
    for site in sites:
        address = start + site - offset
        if 0 <= site - offset < size:
            old = memory.read_some(tid, address, len(CPUID))
            if old in (CPUID, AS_MACHINE, AS_FOR_LIBPFM):
                replaced |= old == new or patching.patch(tid, address, new)
    return replaced


class Patches:
    def __init__(self, binaries: Binaries, forced_pmu: str | None) -> None:
        """`forced_pmu` is our value of the variable, if CPUID can take its place."""
        self._binaries = binaries
        self._setting = forced_pmu and _FORCING + os.fsencode(forced_pmu) + b"\0"

    def apply(self, tid: int, path: str, start: int, offset: int, size: int) -> None:
        """To one mapping of a perf tool's file."""
        binary = self._binaries.at(tid, path)
        has_libpfm, sites = binary.has_libpfm, self._binaries.cpuid_sites(path, binary)
        new = AS_FOR_LIBPFM if has_libpfm else AS_MACHINE
        if _replace(tid, start, offset, size, sites, new) and has_libpfm and self._setting:
            _rename(tid, self._setting, _HARMLESS)

    def apply_to_executable(self, tid: int) -> None:
        name = procfs.link(path := f"/proc/{tid}/exe")
        for mapping, _ in _code_of(tid):
            if mapping.name == name:
                self.apply(tid, path, mapping.start, mapping.offset, mapping.end - mapping.start)

    def undo(self, tid: int) -> None:
        for mapping, path in _code_of(tid):
            if (binary := self._binaries.at(tid, path)).is_perf_tool:
                with contextlib.suppress(FileNotFoundError):
                    sites = self._binaries.cpuid_sites(path, binary)
                    size = mapping.end - mapping.start
                    _replace(tid, mapping.start, mapping.offset, size, sites, CPUID)
        if self._setting:
            _rename(tid, self._setting.replace(_FORCING, _HARMLESS), _FORCING)


def _rename(tid: int, variable: bytes, name: bytes) -> None:
    """In the environment that the exec gave the process. `variable` includes its value."""
    at = (b"\0" + procfs.data(f"{tid}/environ")).find(b"\0" + variable)
    if at >= 0 and (start := patching.environment_address(tid)):
        patching.patch(tid, start + at, name)

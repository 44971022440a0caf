"""Finding and reading PMU directories, in /sys or in whatever part of it was copied."""

import errno
import os
import re
import stat
from pathlib import Path
from typing import NamedTuple

from perffs import limits
from perffs.config.pmu_files import TABLES
from perffs.config.schema import is_file_name
from perffs.errors import StartError, errno_name, quoted

_PATH_COST = 32  # what a file adds to the total, however short it is
_CPUINFO_BYTES = 16 * limits.MIB
_HOST = Path("/sys")
_BUS = "bus/event_source/devices"
_MARKS = ("type", "format", "events", "cpumask", "cpus")
# Links to other parts of sysfs, which a copy may have turned into directories.
_ELSEWHERE = ("subsystem", "device", "driver", "firmware_node", "of_node")


class Folder(NamedTuple):
    """One PMU's directory. A path that ends in a slash is an empty directory."""

    name: str
    files: dict[str, bytes]
    notes: list[str]


class _Unusable(OSError):
    """A file that we refuse to take, though the host would let us."""

    def __init__(self, reason: str) -> None:
        super().__init__(errno.EINVAL, reason)
        self.reason = reason


def _natural(name: str) -> list[str | int]:
    """A sort key that puts imc_2 before imc_10."""
    parts = re.split("([0-9]+)", name)  # the numbers are at the odd places
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


def _entries(directory: Path) -> list[Path]:
    return [directory / name for name in sorted(os.listdir(directory), key=_natural)]


def _listed(directory: Path) -> list[Path]:
    try:
        return _entries(directory)
    except OSError:
        return []


def _nameable(name: str) -> bool:
    return is_file_name(name) and not re.search("[\ud800-\udfff]", name)


def _is_pmu(path: Path) -> bool:
    return any(os.path.lexists(path / mark) for mark in _MARKS)


def _locked(path: Path) -> bool:
    return os.path.isdir(path) and not os.access(path, os.R_OK | os.X_OK)


def _opaque(path: Path) -> bool:
    """Whether it may be a PMU that we cannot look into."""
    return os.path.islink(path) or _locked(path)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _read(path: Path, most: int) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):
        raise _Unusable("it is not a regular file")
    with path.open("rb") as file:
        data = file.read(most + 1)
    if len(data) > most:
        raise _Unusable(f"it is past the limit of {most} bytes")
    # tar pads a sysfs file with zeros up to the page that stat promised.
    text = data.rstrip(b"\0")
    return text if len(data) in (4096, 16384, 65536) and b"\0" not in text else data


def _text(path: Path, most: int = limits.CAPTURED_FILE_BYTES) -> str | None:
    try:
        return _read(path, most).decode(errors="replace").strip()
    except OSError:
        return None


def _sys_root(directory: Path) -> Path | None:
    """The /sys that this directory is, holds or lies in."""
    for root in (directory / "sys", directory):
        if os.path.isdir(root / _BUS) or os.path.isdir(root / "devices/system"):
            return root
    for root in directory.parents[:3]:
        if directory in (root / _BUS, (root / _BUS).parent, (root / _BUS).parents[1]):
            return root
    return None


class Source:
    """No note names a path outside a PMU's directory, since a path may name a host or a user."""

    def __init__(self, directory: Path | None) -> None:
        self._given = directory or _HOST
        try:
            entries = _entries(self._given)
        except OSError as error:
            hint = "; if it is an archive, unpack it" if error.errno == errno.ENOTDIR else ""
            raise StartError(f"{self._given}: {error.strerror}{hint}") from None
        self._top = _real(self._given)
        wrapped = [entry for entry in entries if os.path.isdir(entry)]
        if len(wrapped) == 1 and not (
            _is_pmu(self._top) or _sys_root(self._top) or _is_pmu(wrapped[0])
        ):
            self._top = _real(wrapped[0])  # an archive that was unpacked into a folder of its own
        self._root = _sys_root(self._top)
        self.is_host = self._root == _HOST
        self.notes: list[str] = []
        self._bytes = 0

    def sys(self, path: str) -> str | None:
        return _text(self._root / path) if self._root else None

    def sys_names(self, path: str) -> list[str]:
        return [entry.name for entry in _listed(self._root / path)] if self._root else []

    def proc(self, path: str) -> str:
        """From the proc/ beside a directory called sys."""
        if self._root is None or self._root.name != "sys":
            return ""
        return _text(self._root.parent / "proc" / path, _CPUINFO_BYTES) or ""

    def _candidates(self) -> list[Path]:
        top, root = self._top, self._root
        if root and os.path.isdir(root / _BUS):
            return _listed(root / _BUS)
        if root is None and _is_pmu(top):
            return [top]
        places = [root / "devices"] if root else [top, top / "devices", top / "sys/devices"]
        for place in [*places, top / "event_source/devices"]:
            entries = _listed(place)
            if any(map(_is_pmu, entries)):
                return [one for one in entries if _is_pmu(one) or _opaque(one)]
        return list(filter(_opaque, _listed(top)))

    def _target(self, entry: Path) -> Path:
        """In a copy, a link that is absolute or dangles means the copy's own devices/."""
        if self._root and entry.is_symlink():
            own = self._root / "devices" / os.readlink(entry).partition("devices/")[2]
            if _is_pmu(own):
                return own
        return _real(entry)

    def pmus(self) -> list[Folder]:
        folders, dangling = [], False
        for entry in self._candidates():
            path = self._target(entry)
            if not _nameable(entry.name) or entry.name == "system":
                self.notes.append(f"Left out {quoted(entry.name)}: a PMU cannot have this name.")
            elif entry.is_symlink() and not os.path.exists(path):
                self.notes.append(f"Left out {quoted(entry.name)}: its link leads nowhere.")
                dangling = True
            elif _locked(path):
                self.notes.append(f"Left out {quoted(entry.name)}: reading it gave EACCES.")
            elif os.path.isdir(path) and (self._root or _is_pmu(path)):
                folders.append(Folder(entry.name, {}, []))
                self._walk(folders[-1], path, "", _real(path))
        if not folders:
            hint = (
                "; its links lead nowhere, so copy what they point to as well" if dangling else ""
            )
            raise StartError(f"{self._given}: found no PMU directory, with a type or format/{hint}")
        if len(folders) > limits.PMUS:
            raise StartError(f"{self._given}: {len(folders)} PMUs is past {limits.PMUS}, the limit")
        return folders

    def _walk(self, folder: Folder, directory: Path, prefix: str, home: Path) -> None:
        try:
            entries = _entries(directory)
        except OSError as error:
            folder.notes.append(f"Left out {quoted(prefix or './')}: {_reason(error)}.")
            return
        if prefix and not entries:
            folder.files[prefix] = b""
        for entry in entries:
            path = prefix + entry.name
            try:
                if path not in _ELSEWHERE:
                    self._take(folder, entry, path, home)
            except OSError as error:
                folder.notes.append(f"Left out {quoted(path)}: {_reason(error)}.")

    def _take(self, folder: Folder, entry: Path, path: str, home: Path) -> None:
        if not _nameable(entry.name):
            raise _Unusable("its name is not printable UTF-8")
        inside = any(map(_real(entry).is_relative_to, (home, self._root or self._top)))
        if not inside or (entry.is_symlink() and entry.is_dir() and path not in TABLES):
            raise _Unusable("it is a link to somewhere else")
        if not entry.is_dir():
            folder.files[path] = _read(entry, limits.CAPTURED_FILE_BYTES)
        elif path.count("/") + 1 < limits.NESTING:
            self._walk(folder, entry, f"{path}/", home)
        else:
            raise _Unusable(f"it is more than {limits.NESTING} levels deep")
        self._bytes += len(path) + len(folder.files.get(path, b"")) + _PATH_COST
        most = limits.TOTAL_CAPTURED_BYTES
        if self._bytes > most:
            raise StartError(f"{self._given}: its PMUs hold more than {most} bytes")


def _reason(error: OSError) -> str:
    """Our own refusals are sentences. The host's are named by their errno."""
    if isinstance(error, _Unusable):
        return error.reason
    return f"reading it gave {errno_name(error.errno or 0)}"

"""Reading a perf.data. perf is the authority on that format, so `perf script` does the work."""

import contextlib
import os
import re
import shutil
import stat
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from perffs.errors import StartError

# Of struct perf_file_header: its magic and size, the data's offset and size, and the features.
_HEADER_CODES = "8sQ24xQQ16x32s"
_ORDER_OF_MAGIC = {b"PERFILE2": "<", b"2ELIFREP": ">"}
_PIPE_HEADER_BYTES = 16
# HEADER_TRACING_DATA and AUXTRACE are followed by data, and their first field is its size.
_TRAILER_SIZE_CODES = {66: "I", 71: "Q"}

_LINE = re.compile(
    r"\s*(?P<comm>.*?)\s+(?P<pid>-?\d+)/(?P<tid>-?\d+)\s+(?:(?P<time>\d+\.\d{9}):\s+)?"
    r"(?P<rest>(?:PERF_RECORD_|\d+ +\S+:).*)"
)
_SAMPLE = re.compile(r"(?P<period>\d+)\s+(?P<event>\S+):(?:\s+(?P<frame>\S.*))?\s*")
# A C++ name has parentheses too, and so has a path that ends in "(deleted)".
_FRAME = re.compile(r"\s*(?P<ip>[0-9a-f]+) (?P<symbol>.*?) \((?P<file>[/\[].*|[^()]*)\)")
_MMAP = re.compile(
    r"PERF_RECORD_MMAP2? (?P<pid>-?\d+)/-?\d+: \[(?P<start>\w+)\((?P<size>\w+)\) @ (?P<offset>\w+)"
    r"(?: (?P<device>\w+:\w+) (?P<inode>\d+) \d+| <(?P<build_id>\w*)>)?\]: "
    r"(?P<perms>\S+) (?P<name>.*)"
)
_FORK = re.compile(r"PERF_RECORD_FORK\((?P<pid>\d+):\d+\):\((?P<parent>\d+):\d+\)")
_EXEC = re.compile(r"PERF_RECORD_COMM exec: .*:(?P<pid>\d+)/\d+")
_OLD_PERMISSIONS = {"x": "r-xp", "r": "rw-p"}  # an MMAP record says no more than this


class Frame(NamedTuple):
    ip: str
    symbol: str
    file: str


class Sample(NamedTuple):
    comm: str
    pid: int
    tid: int
    time: int | None
    period: int
    event: str
    frames: list[Frame]  # leaf first


class Mmap(NamedTuple):
    pid: int
    line: str  # as in /proc/PID/maps
    name: str
    build_id: str | None


class Fork(NamedTuple):
    pid: int
    parent: int


class Exec(NamedTuple):
    pid: int


Record = Sample | Mmap | Fork | Exec


class PerfData:
    """Raises StartError if the file, or perf, is not fit for use."""

    def __init__(self, path: Path, symfs: Path | None = None) -> None:
        self.path = path
        self._symfs = symfs
        _check_whole(path)
        if not shutil.which("perf"):
            raise StartError("import needs perf to read the file; on Debian, install linux-perf")

    def header(self) -> dict[str, str]:
        """The `key : value` lines that describe the machine. `perf script` misses a pipe's."""
        with self._perf("report", "--header-only") as lines:
            pairs = [line.removeprefix("#").partition(":") for line in lines]
        return {key.strip(): value.strip() for key, _, value in pairs}

    def records(self) -> Iterator[Record]:
        fields = "comm,pid,tid,period,event,ip,sym,dso"
        with self._perf("evlist", "--verbose") as lines:
            sample_types = re.findall(r"sample_type: ([\w|]+)", "".join(lines))
        if all("TIME" in one.split("|") for one in sample_types):
            fields += ",time"  # perf refuses a field that the samples lack
        options = ["--ns", "--no-inline", "--show-mmap-events", "--show-task-events"]
        if self._symfs:
            options += ["--symfs", os.path.abspath(self._symfs)]
        with self._perf("script", "--fields", fields, *options) as lines:
            yield from _parse(lines)

    @contextlib.contextmanager
    def _perf(self, *arguments: str) -> Iterator[Iterable[str]]:
        # Without --force, perf refuses a file that belongs to someone else.
        command = ["perf", *arguments, "--force", "--input", os.path.abspath(self.path)]
        with tempfile.TemporaryFile("w+", errors="replace") as complaints:
            with subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=complaints,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {"LC_ALL": "C", "PERF_CONFIG": os.devnull},
            ) as perf:
                assert perf.stdout is not None
                yield perf.stdout
            if perf.returncode:
                complaints.seek(0)
                said = " ".join(complaints.read(1000).split()) or f"status {perf.returncode}"
                raise StartError(f"{self.path}: perf {arguments[0]} cannot read it: {said}")


def _check_whole(path: Path) -> None:
    """perf reads some cut files without a word, and says "incompatible file format" of others."""
    if path.is_dir() and (path / "data").is_file():
        path /= "data"  # as `perf record --threads` leaves it
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise StartError(f"{path}: this is not a regular file, and perf must read it twice")
        with path.open("rb") as file:
            fault = _fault(file)
    except OSError as error:
        raise StartError(f"{path}: {error.strerror}") from None
    if fault:
        raise StartError(f"{path}: {fault}")


def _fault(file: BinaryIO) -> str | None:
    size = os.fstat(file.fileno()).st_size
    head = file.read(struct.calcsize(_HEADER_CODES))
    if not head:
        return "the file is empty"
    if (order := _ORDER_OF_MAGIC.get(head[:8])) is None:
        return (
            "this is not a perf.data file, as `perf record` writes it; if it is packed, unpack it"
        )
    if len(head) < struct.calcsize(_HEADER_CODES):
        return "the file is cut short, inside its header"
    _, header_size, data_offset, data_size, features = struct.unpack(order + _HEADER_CODES, head)
    if header_size == _PIPE_HEADER_BYTES:
        needed = _end_of_records(file, order, size)
    elif data_size:
        needed = _end_of_features(file, order, size, data_offset + data_size, features)
    else:
        return "the file is cut short, since `perf record` did not finish it"
    if size < needed:
        return f"the file is cut short or damaged: it has {size} bytes, and needs at least {needed}"
    return None


def _end_of_features(file: BinaryIO, order: str, size: int, data_end: int, features: bytes) -> int:
    """After the data stands an (offset, size) for each feature, such as the host's name."""
    table_size = 16 * int.from_bytes(features).bit_count()
    if data_end + table_size > size:
        return data_end + table_size
    file.seek(data_end)
    sections = struct.iter_unpack(order + "QQ", file.read(table_size))
    return max((offset + length for offset, length in sections), default=data_end)


def _end_of_records(file: BinaryIO, order: str, size: int) -> int:
    """What was written to a pipe states no size, but it must end where a record does."""
    header = struct.Struct(order + "I2xH")  # a perf_event_header's type and size
    end = _PIPE_HEADER_BYTES
    while end < size:
        file.seek(end)
        start = file.read(2 * header.size).ljust(2 * header.size, b"\0")
        kind, length = header.unpack_from(start)
        end += max(length, header.size)
        if code := _TRAILER_SIZE_CODES.get(kind):
            end += struct.unpack_from(order + code, start, header.size)[0]
    return end


def _parse(lines: Iterable[str]) -> Iterator[Record]:
    """A sample's callchain follows it, a frame to a line, and each of those starts with a tab."""
    sample: Sample | None = None
    for line in lines:
        if line.startswith("\t"):
            if sample and (frame := _FRAME.fullmatch(line.rstrip())):
                sample.frames.append(Frame(*frame.groups()))
            continue
        if sample:
            yield sample
            sample = None
        if not (start := _LINE.match(line)):
            continue
        if match := _SAMPLE.fullmatch(start["rest"]):
            sample = _sample(start, match)
        elif sideband := _sideband(start["rest"]):
            yield sideband
    if sample:
        yield sample


def _sample(start: re.Match[str], rest: re.Match[str]) -> Sample:
    frame = _FRAME.fullmatch((rest["frame"] or "").rstrip())
    return Sample(
        comm=start["comm"],
        pid=int(start["pid"]),
        tid=int(start["tid"]),
        time=int(start["time"].replace(".", "")) if start["time"] else None,
        period=int(rest["period"]),
        event=rest["event"],
        frames=[Frame(*frame.groups())] if frame else [],
    )


def _sideband(text: str) -> Record | None:
    if fork := _FORK.match(text):
        return Fork(int(fork["pid"]), int(fork["parent"]))
    if exec_ := _EXEC.match(text):
        return Exec(int(exec_["pid"]))
    if not (mmap := _MMAP.match(text)):
        return None
    start, size, offset = (int(mmap[key], 16) for key in ("start", "size", "offset"))
    if not size or start + size >= 2**64:
        return None
    perms = _OLD_PERMISSIONS.get(mmap["perms"], mmap["perms"])
    name = "" if mmap["name"] == "//anon" else mmap["name"]
    file = f"{offset:08x} {mmap['device'] or '00:00'} {mmap['inode'] or 0} {name}"
    line = f"{start:x}-{start + size:x} {perms} {file}".rstrip()
    return Mmap(int(mmap["pid"]), line, name, mmap["build_id"])

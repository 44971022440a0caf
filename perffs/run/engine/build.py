"""Compiling the engine on first use, into a cache of the user's own.

It ships as source, because it is linked with the libraries of the Valgrind that is installed.
"""

import hashlib
import os
import platform
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from perffs.errors import StartError
from perffs.run.engine import protocol, selftest

SOURCE = Path(__file__).with_name("tool")
_CORE_LIBRARY = "libcoregrind-amd64-linux.a"
_LIBRARY_PLACES = ("lib/x86_64-linux-gnu/valgrind", "lib/valgrind", "lib64/valgrind")
_WRAPPED = (
    "di_notify_mmap",
    "exit",
    "getenv",
    "message",
    "mkstemp",
    "pre_exec_check",
    "printf",
    "translate",
    "unimplemented",
    "unlink",
)
_MOST_LINES = 20  # of what the compiler says
INSTALL = "apt-get install valgrind gcc, or conda install -c conda-forge valgrind c-compiler"

WARNINGS = ("-Wall", "-Wextra", "-Wno-unused-parameter", "-Wshadow", "-Wstrict-prototypes")
_COMPILE = (
    "-std=gnu11",
    "-O2",
    "-fno-pie",
    "-fno-stack-protector",
    "-fno-builtin",
    "-fno-strict-aliasing",
    "-DVGA_amd64=1",
    "-DVGO_linux=1",
    "-DVGP_amd64_linux=1",
    "-DVGPV_amd64_linux_vanilla=1",
)
_LINK = (
    "-static",
    "-no-pie",
    "-nodefaultlibs",
    "-nostartfiles",
    "-fno-lto",  # it would bind the calls that are to be wrapped
    "-Wl,-u,_start",
    "-Wl,-Ttext-segment=0x58000000",  # where Valgrind expects its tools on x86-64
    *(f"-Wl,--wrap=vgPlain_{name}" for name in _WRAPPED),
    "-Wl,--wrap=guest_amd64_state_requires_precise_mem_exns",  # see tool/faults.h
)


class Valgrind(NamedTuple):
    headers: Path
    libraries: Path


class Missing(StartError):
    """Something that the user can install."""

    def __init__(self, what: str) -> None:
        self.problem = f"--counts executed needs {what}"
        super().__init__(f"{self.problem}: {INSTALL}")


def find_valgrind() -> Valgrind:
    """The installation that the `valgrind` on the path belongs to."""
    program = shutil.which("valgrind")
    if not program:
        raise Missing("Valgrind, and there is no valgrind on the path")
    prefix = Path(program).resolve().parent.parent
    headers = prefix / "include/valgrind"
    for place in _LIBRARY_PLACES:
        if (prefix / place / _CORE_LIBRARY).exists() and headers.is_dir():
            return Valgrind(headers, prefix / place)
    raise Missing(f"Valgrind's headers and static libraries, which are not under {prefix}")


def _find_compiler() -> list[str]:
    chosen = shlex.split(os.environ.get("CC", ""))
    if chosen and not shutil.which(chosen[0]):
        raise Missing(f"a C compiler, and $CC names {chosen[0]}, which is not on the path")
    found = chosen or [name for name in ("gcc", "cc", "clang") if shutil.which(name)][:1]
    if not found:
        raise Missing("a C compiler, and there is no gcc, cc or clang on the path")
    return found


def compile_engine(valgrind: Valgrind, output: Path, flags: Sequence[str] = ()) -> None:
    """Leaves protocol.h beside the output."""
    output.with_name("protocol.h").write_text(protocol.c_header())
    command = [*_find_compiler(), *_COMPILE, *WARNINGS, *flags, *_LINK, "-o", str(output)]
    command += ["-isystem", str(valgrind.headers), "-I", str(output.parent)]
    command += map(str, sorted(SOURCE.glob("*.c")))
    command += [f"-L{valgrind.libraries}", "-lcoregrind-amd64-linux", "-lvex-amd64-linux", "-lgcc"]
    command += map(str, valgrind.libraries.glob("libgcc-sup-amd64-linux.a"))
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        first_errors = "\n".join(done.stderr.splitlines()[:_MOST_LINES])
        raise StartError(
            f"the engine does not compile against the Valgrind in {valgrind.libraries}; "
            f"versions from 3.19 to 3.27 are known to work\n{first_errors}"
        )


def _fingerprint(valgrind: Valgrind) -> str:
    """Changes with anything that the engine is made from."""
    library = valgrind.libraries / _CORE_LIBRARY
    installed = library.stat()
    made_from = (str(library), installed.st_size, installed.st_mtime, _COMPILE, _LINK)
    digest = hashlib.sha256(f"{made_from}{protocol.c_header()}".encode())
    for source in sorted(SOURCE.glob("*.[ch]")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _cache() -> Path:
    """A directory that nobody else can write to, since what is there gets executed."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    places = (Path(home, "perffs/engine"), Path(tempfile.gettempdir(), f"perffs-{os.getuid()}"))
    for place in places:
        try:
            place.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError:
            continue
        status = place.lstat()
        is_private = status.st_uid == os.getuid() and not status.st_mode & 0o022
        if stat.S_ISDIR(status.st_mode) and is_private:
            return place
    raise StartError(
        f"the engine needs a directory of your own to be built in, and neither {places[0]} nor "
        f"{places[1]} is one; name another in $XDG_CACHE_HOME"
    )


def _say(message: str) -> None:
    print(f"perffs: {message}", file=sys.stderr, flush=True)


def ensure_built(progress: Callable[[str], object] = _say) -> Path:
    """The engine's executable. One that is in the cache has passed its self-test."""
    if platform.machine() != "x86_64":
        raise StartError(f"--counts executed needs an x86-64 host, not {platform.machine()}")
    valgrind, cache = find_valgrind(), _cache()
    engine = cache / f"engine-{_fingerprint(valgrind)}"
    if engine.exists():
        return engine
    _find_compiler()
    progress(f"building the instruction engine in {cache}; this happens once")
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        made = Path(scratch, "engine")
        compile_engine(valgrind, made)
        made.chmod(0o755)  # a program may have changed its user by the time that it runs this
        selftest.check(made)
        made.replace(engine)  # whole or not at all, should two runs build it at once
    return engine

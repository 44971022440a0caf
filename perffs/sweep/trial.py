"""Running the command under each condition, several at a time."""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from perffs.errors import StartError, signal_name
from perffs.host import channel, portable
from perffs.report.model import CRASHED, Finding, Report
from perffs.sweep.conditions import Condition
from perffs.text import printable

HUNG = "hung"
_GRACE_SECONDS = 2  # for a hung program to obey SIGTERM, after which we still get its report
_OUTPUT_BYTES = 4000
_LAST_LINES = 3
_ENDINGS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM)


class Row(NamedTuple):
    condition: str
    status: int | str  # an exit status, the name of a fatal signal, or HUNG
    findings: Sequence[Finding]
    command: str
    events: int  # that it opened
    output: str  # the end of what it printed

    @property
    def failed(self) -> bool:
        """A program that reports a refusal and exits is not at fault, whatever its status."""
        if isinstance(self.status, str):
            return True
        # A shell turns its child's crash into a status. A test suite that passes meant the crash.
        if self.status and any(one.kind == CRASHED for one in self.findings):
            return True
        return any(one.level == "error" for one in self.findings)

    @property
    def status_text(self) -> str:
        if isinstance(self.status, str):
            return self.status
        return f"exit {self.status}" if self.status else "ok"

    def last_words(self) -> list[str]:
        lines = [printable(line.strip()) for line in self.output.splitlines() if line.strip()]
        return lines[-_LAST_LINES:]

    def as_json(self) -> object:
        return msgspec.to_builtins(self._asdict())


class Sweep:
    def __init__(
        self, argv: Sequence[str], shared: Sequence[str], timeout: float, jobs: int
    ) -> None:
        """`shared` holds the options of `perffs run` that every row gets."""
        self._argv = argv
        self._shared = shared
        self._timeout = timeout
        self._jobs = jobs
        self._running: set[subprocess.Popen[bytes]] = set()
        self._abandoned = threading.Event()

    def run(
        self, conditions: Sequence[Condition], progress: Callable[[], None] = lambda: None
    ) -> list[Row]:
        """Rows in the order of the conditions. Raises StartError if perffs cannot run one."""
        with _endings_interrupt(), ThreadPoolExecutor(self._jobs) as pool:
            trials = [pool.submit(self._trial, condition) for condition in conditions]
            try:
                for trial in as_completed(trials):
                    trial.result()
                    progress()
            except BaseException:
                self._abandoned.set()
                pool.shutdown(wait=False, cancel_futures=True)
                for process in list(self._running):
                    process.kill()
                raise
        return [trial.result() for trial in trials]

    def _trial(self, condition: Condition) -> Row:
        with (
            tempfile.TemporaryDirectory(prefix="perffs-sweep-") as folder,
            tempfile.TemporaryFile() as output,
        ):
            file = Path(folder, "report.json")
            status = self._status(condition, file, output)
            said = _tail(output)
            report = file.read_bytes() if file.exists() else b""
        if not report and isinstance(status, int):  # a SIGKILL may rightly leave none
            raise StartError(f"{condition.name}: the run failed, with no report:\n{said.strip()}")
        told = msgspec.json.decode(report, type=Report) if report else Report()
        command = condition.command_line(self._argv, self._shared)
        return Row(condition.name, status, told.findings, command, len(told.events), said)

    def _status(self, condition: Condition, report: Path, output: IO[bytes]) -> int | str:
        perffs = channel.python_calling("perffs.cli")
        arguments = condition.arguments(self._argv, self._shared)
        # In a session of its own, a program that signals its whole group hits no other run.
        with subprocess.Popen(
            [*perffs, "run", "--report", report, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as process:
            self._running.add(process)
            try:
                ended = not self._abandoned.is_set() and _ends_within(process, self._timeout)
                if not ended:
                    process.terminate()
                    if not _ends_within(process, _GRACE_SECONDS):
                        process.kill()
            finally:
                self._running.discard(process)
        if not ended:
            return HUNG
        return process.returncode if process.returncode >= 0 else signal_name(-process.returncode)


@contextlib.contextmanager
def _endings_interrupt() -> Iterator[None]:
    """The runs have sessions of their own, so a signal for the sweep misses them."""
    fatal = [number for number in _ENDINGS if signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _ends_within(process: "subprocess.Popen[bytes]", seconds: float) -> bool:
    """Unlike Popen.wait with a timeout, this does not poll."""
    try:
        pidfd = portable.pidfd_open(process.pid)
    except ProcessLookupError:
        return True
    with open(pidfd, "rb", buffering=0) as exited:
        return bool(select.select([exited], [], [], min(seconds, threading.TIMEOUT_MAX))[0])


def _tail(output: IO[bytes]) -> str:
    size = os.fstat(output.fileno()).st_size
    start = max(0, size - _OUTPUT_BYTES)
    return os.pread(output.fileno(), _OUTPUT_BYTES, start).decode(errors="replace")

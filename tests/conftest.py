import contextlib
import os
import select
import subprocess
import threading

import pytest
from hypothesis import HealthCheck, settings

from perffs.errors import StartError
from perffs.host import mounts
from tests.support.commands import PERFFS, missing, mounts_under
from tests.support.machine import InProcess, Mounted

_QUIET = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", derandomize=True, **_QUIET)
settings.register_profile("long", max_examples=5000, **_QUIET)
settings.load_profile("quick")

# A client of a hung mount cannot be killed, but killing the daemon frees it.
_DAEMON_SECONDS = 110


@pytest.fixture
def boot():
    """Boot a machine in this process. Its state must be sound when the test ends."""
    booted = []

    def start(*arguments, **options):
        booted.append(InProcess(*arguments, **options))
        return booted[-1]

    yield start
    for machine in booted:
        machine.kernel.check_invariants()


@pytest.fixture
def box(boot):
    """The generic machine at 1,000 cycles a microsecond, with task 100 alone on CPU 0."""
    machine = boot(rate=["cycles=1e9"])
    machine.spawn(100, comm="app", cpu=0)
    return machine


@pytest.fixture
def fuse(tmp_path):
    """For a test that mounts under tmp_path by itself. Fails it if it leaves a mount."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        missing("access to /dev/fuse")
    yield
    left = mounts_under(tmp_path)
    for line in left:
        mounts.unmount(line.split()[1].replace("\\040", " "))
    assert not left


@pytest.fixture
def mount(fuse, tmp_path):
    """Start `perffs mount` with these flags; the clock is manual unless they say otherwise."""
    started = []

    def start(*flags):
        path = tmp_path / f"mount{len(started)}"
        clock = [] if "--clock" in flags else ["--clock", "manual"]
        command = [*PERFFS, "mount", "--foreground", path, *clock, *map(str, flags)]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        watchdog = threading.Timer(_DAEMON_SECONDS, process.kill)
        watchdog.start()
        started.append((path, process, watchdog))
        assert select.select([process.stderr], [], [], 30)[0], "the daemon said nothing"
        first = process.stderr.readline()
        assert "mounted on" in first, first + process.stderr.read()
        return Mounted(path, process)

    yield start
    complaints = ""
    for path, process, watchdog in started:
        process.terminate()
        process.wait()
        watchdog.cancel()
        complaints += process.stderr.read()
        process.stderr.close()
        if mounts_under(path) and process.returncode:
            with contextlib.suppress(StartError):  # fusermount may have got there first
                mounts.unmount(path)
    assert not complaints

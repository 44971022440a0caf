"""The plugin, as another project's suite meets it."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.commands import run
from tests.support.processes import ending, is_gone


@pytest.fixture
def suite(tmp_path):
    """Writes a test file, and gives the command and options that run it."""
    (tmp_path / "tmp").mkdir()

    def write(source, *flags):
        (tmp_path / "test_theirs.py").write_text(source)
        command = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "base", *flags]
        ours = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST")}
        return command, {"cwd": tmp_path, "env": {**ours, "TMPDIR": str(tmp_path / "tmp")}}

    return write


def outcome(command_and_options):
    command, options = command_and_options
    return run(*command, check=False, timeout=100, **options).stdout


def test_a_suite_that_does_not_use_it_imports_next_to_nothing(suite):
    source = """
import sys
def test_modules():
    ours = sorted(name for name in sys.modules if name.split(".")[0] == "perffs")
    assert ours == ["perffs", "perffs.pytest_plugin"]
    assert not {"msgspec", "numpy", "pyfuse3", "click"} & sys.modules.keys()
"""
    assert "1 passed" in outcome(suite(source))


def test_a_failure_shows_every_refusal_and_the_log(fuse, suite):
    source = """
import contextlib, perffs, pytest

@pytest.fixture(scope="module")
def wide():
    with perffs.boot(mount=False) as box:
        yield box

def test_fails(perffs_boot, wide):
    with perffs_boot() as box:
        box.advance("2ms")
        with contextlib.suppress(OSError):
            box.open("cycles", pid=7)
        with contextlib.suppress(OSError):
            (box.path / "clock/mode").write_text("fast")
    wide.open("cycles", cpu=0, uid=1)

def test_passes(perffs_boot):
    with contextlib.suppress(OSError):
        perffs_boot(mount=False).open("nonesuch")
"""
    printed = outcome(suite(source, "-rP"))

    assert "1 failed, 1 passed" in printed
    assert "at 2ms, events/e1/open: ESRCH" in printed
    assert "at 2ms, clock/mode: EINVAL: unknown clock mode 'fast'" in printed
    assert "at 0ns, events/e1/open: EACCES" in printed
    assert "nest_mem performance monitor hardware support registered" in printed
    assert "nonesuch" not in printed
    assert not re.search(r"perffs/(client|host)", printed), "a traceback ends at the test"


def test_four_workers_never_collide_and_leave_nothing(fuse, suite, tmp_path):
    source = """
import pytest

@pytest.mark.parametrize("ms", range(1, 9))
def test_own_machine(perffs_boot, ms):
    box = perffs_boot(rates={"cycles": 1e9})
    open(f"{box.daemon_pid}.pid", "x").close()
    event = box.open("cycles", name="same", pid=box.spawn(42))
    box.advance(f"{ms}ms")
    assert (event.path / "count").read_text().split() == [f"{ms}000000"] * 3
"""
    assert "8 passed" in outcome(suite(source, "-n", "4"))

    assert [is_gone(path.stem) for path in tmp_path.glob("*.pid")] == [True] * 8
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGSEGV])
def test_a_killed_run_leaves_nothing(fuse, suite, tmp_path, number):
    source = """
import resource, signal
def test_hangs(perffs_boot):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    box = perffs_boot()
    held = open(box.path / "clock/now")
    print(box.daemon_pid, flush=True)
    box.open("dummy", cpu=0, pages=1).poll()
"""
    command, options = suite(source, "-s")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, start_new_session=True, **pipes, **options) as theirs:
        with ending(int(theirs.stdout.readline())):
            os.killpg(theirs.pid, number)
        theirs.communicate()

    assert list((tmp_path / "tmp").iterdir()) == []

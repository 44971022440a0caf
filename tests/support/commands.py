"""Running perffs and other programs, always under a time limit."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

REPO = Path(__file__).parents[2]
PERFFS = [sys.executable, "-m", "perffs"]


def run(*command, check=True, timeout=60, env=None, **options):
    """Text output is captured. `env` adds to ours, with this Python's scripts first on PATH."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [str(word) for word in command],
        env={
            **os.environ,
            "PATH": path,
            "LC_ALL": "C",
            **{k: str(v) for k, v in (env or {}).items()},
        },
        timeout=timeout,
        **{"capture_output": True, "text": True, **options},
    )
    assert not check or done.returncode == 0, f"{command}: {done.returncode}\n{done.stderr}"
    return done


def perffs(*arguments, **options):
    return run(*PERFFS, *arguments, **options)


def missing(what):
    """In CI a missing prerequisite is a failure, since a skip would hide it."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def require(*programs):
    for program in programs:
        if not shutil.which(program):
            missing(program)


def mounts_under(directory):
    lines = Path("/proc/self/mounts").read_text().splitlines()
    return [line for line in lines if " fuse.perffs " in line and f" {directory}" in line]

"""The three scripts as the commands that the package installs."""

import os
import subprocess

import pytest

from tests.support.commands import run

COMMANDS = ["perffs-list", "perffs-stat", "perffs-record"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_needs_no_mount_and_a_run_does(command):
    env = {"PERFFS": ""}

    assert run(command, "-h", env=env).stdout.startswith(f"Usage: {command} ")
    assert "set PERFFS" in run(command, env=env, check=False).stderr


def outcomes(tools, stdout):
    """The status and standard error of each way to print."""
    options = {"stdout": stdout, "stderr": subprocess.PIPE, "capture_output": False}
    options |= {"cwd": tools.directory, "env": {"PERFFS": tools.tree.path}, "check": False}
    for words in ("list", "list -h", "stat", "stat -x, -I 1 1h", "record -p 4242 1ms"):
        done = run(*f"perffs-{words}".split(), **options)
        assert tools.tree.listdir("events") == []
        yield done.returncode, done.stderr


def test_a_closed_pipe_is_quiet(demo):
    reader, writer = os.pipe()
    os.close(reader)

    with open(writer, "w") as closed:
        assert set(outcomes(demo, closed)) == {(141, "")}


def test_a_full_disk_is_not(demo):
    with open("/dev/full", "w") as full:
        ((status, said),) = set(outcomes(demo, full))

    assert status == 1
    assert "No space left on device" in said

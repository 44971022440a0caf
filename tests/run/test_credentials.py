"""Real processes' capabilities, dumpability and cgroups, which Linux judges as perffs does."""

import os
from pathlib import Path

import pytest

from tests.support.commands import missing, require

USER = ["--reuid=1000", "--regid=1000", "--clear-groups"]


def with_capability(name):
    return [*USER, f"--inh-caps=+{name}", f"--ambient-caps=+{name}"]


@pytest.mark.parametrize(
    ("setpriv", "allowed"),
    [
        ([], "cpu kernel ring undumpable"),
        (USER, ""),
        (with_capability("perfmon"), "cpu kernel undumpable"),
        (with_capability("ipc_lock"), "ring"),
        (["--bounding-set=-all"], ""),
    ],
    ids=["root", "user", "CAP_PERFMON", "CAP_IPC_LOCK", "root with no capability"],
)
def test_capabilities_decide_and_not_the_uid(me, public, setpriv, allowed):
    require("setpriv")
    if os.geteuid():
        missing("root")

    done = me.run("setpriv", *setpriv, public / "permissions", "access")

    assert done.stdout.split() == allowed.split()


def test_a_cgroup_is_a_directory_and_its_group_takes_plain_siblings(me, public):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    root = next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)
    if root is None:
        missing("a cgroup2 mount")

    done = me.run("--uid", 0, public / "permissions", "cgroup", root)

    assert done.stdout.split() == ["leader=0", "sibling=0", "file=9"]

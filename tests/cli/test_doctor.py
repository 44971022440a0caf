"""Each lack is made for real, in a namespace or a process of the test's own."""

import json
import os
import sys

import pytest

from perffs import boot
from tests.support.commands import PERFFS, REPO, missing, perffs, require, run

WITHOUT_DEVICE = [
    *("unshare", "--map-root-user", "--mount", "sh", "-ec"),
    'mount -t tmpfs none /dev; touch /dev/null; exec "$@"',
    "sh",
]
WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set", "-sys_admin", "--inh-caps", "-sys_admin"]


def can(wrapper):
    require(wrapper[0])
    if run(*wrapper, "true", check=False).returncode:
        missing(f"leave to run {wrapper[0]}")
    return wrapper


@pytest.fixture(params=["device", "privilege"])
def lack(request, fuse):
    """A command to run under, and words of the remedy."""
    if request.param == "device":
        return can(WITHOUT_DEVICE), "--device /dev/fuse"
    if os.geteuid():
        return can(["setpriv", "--no-new-privs"]), "run as root"
    return can(WITHOUT_PRIVILEGE), "--cap-add SYS_ADMIN"


def test_a_host_that_lacks_nothing_passes(fuse):
    findings = json.loads(perffs("doctor", "--json").stdout)

    results = {(one["command"], one["need"]): one["result"] for one in findings}
    assert results["mount", "a trial mount"] == results["run", "seccomp user notification"] == "ok"
    assert results["run", "a trial event"] == "ok"


def test_doctor_and_a_failed_mount_give_the_same_remedy(lack, tmp_path):
    wrapper, words = lack

    doctor = run(*wrapper, *PERFFS, "doctor", "mount", check=False)
    mount = run(*wrapper, *PERFFS, "mount", tmp_path / "m", check=False)

    assert (doctor.returncode, mount.returncode) == (1, 1)
    remedy = doctor.stdout.splitlines()[-1].strip()
    assert words in remedy
    assert remedy in mount.stderr


def test_python_is_told_too_and_works_without_the_mount(lack):
    wrapper, words = lack
    script = "import perffs; print(perffs.boot(mount=False).now()); perffs.boot()"

    done = run(*wrapper, sys.executable, "-c", script, check=False)

    assert done.stdout == "0\n"
    assert words in done.stderr
    assert "mount=False" in done.stderr.splitlines()[-1]


def test_with_mount_none_only_the_path_fails_and_it_says_why(lack):
    wrapper, words = lack
    script = "import perffs; box = perffs.boot(mount=None); print(box.now()); box.path"

    done = run(*wrapper, sys.executable, "-c", script, check=False)

    assert done.stdout == "0\n"
    assert "RuntimeError: this box has no path" in done.stderr and words in done.stderr


def test_with_mount_none_a_host_that_can_mount_does(fuse):
    with boot(mount=None) as box:
        assert (box.path / "clock/now").read_text() == "0\n"


@pytest.mark.parametrize(("traced", "result"), [(False, "ok"), (True, "missing")])
def test_in_a_default_container_the_trial_event_decides(traced, result):
    require("strace")
    strace = ["strace", "-f", "-o", os.devnull, "-e", "trace=none"] if traced else []

    doctor = run(
        *strace, REPO / "scripts/as-container", *PERFFS, "doctor", "run", "--json", check=False
    )

    *abilities, trial = json.loads(doctor.stdout)
    assert {one["result"] for one in abilities} == {"ok", "limited"}
    assert not [one for one in abilities if "perf_event_paranoid" in one["remedy"]]
    assert (trial["result"], doctor.returncode) == (result, int(traced))
    assert ("opening an event failed" in trial["found"]) == traced


def test_a_second_listener_is_missing_under_perffs_run():
    doctor = perffs("run", "--", *PERFFS, "doctor", "run", "--json", check=False)

    findings = {one["need"]: one for one in json.loads(doctor.stdout)}
    assert doctor.returncode == 1
    assert findings["seccomp user notification"]["result"] == "missing"
    assert "outside any other perffs run" in findings["seccomp user notification"]["remedy"]

"""What scripts/test-vm runs, as root, on an aarch64 host. It stands alone, with no conftest.

Starting Python takes seconds under emulation, so each test does much in one `perffs run`.
"""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

HERE = Path(__file__).parent
NOBODY = 65534
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module", autouse=True)
def _as_debian_would_set_it_up():
    assert os.uname().machine == "aarch64"
    Path("/etc/passwd").write_text(f"root:x:0:0::/root:\nnobody:x:{NOBODY}:{NOBODY}::/tmp:\n")
    Path("/etc/mtab").symlink_to("/proc/self/mounts")
    os.chmod("/dev/fuse", 0o666)
    os.chmod("/usr/bin/fusermount3", 0o4755)


def shell(script, user=0, *, confined=False):
    """What it prints on both streams."""
    home = tempfile.mkdtemp()
    os.chown(home, user, user)
    host = f"python3 {HERE}/as-container" if confined else ""
    done = subprocess.run(
        ["sh", "-ec", f'perffs() {{ {host} python3 -m perffs "$@"; }}\n{script}'],
        cwd=home,
        env={**os.environ, "HOME": home},
        user=user,
        group=user,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def outcomes(text):
    return dict(line.split(": ", 1) for line in text.splitlines())


@pytest.mark.parametrize("user", [0, NOBODY])
def test_a_mount_counts_and_is_unmounted(user):
    printed = shell(
        """
        perffs mount m --clock manual --rate cycles=1e9 2>log || cat log
        mkdir m/events/a
        echo 'cycles pid=4242' >m/events/a/open
        echo 1s >m/clock/advance
        cat m/events/a/count
        grep -o 'user_id=[0-9]*' /proc/mounts
        perffs unmount m
        """,
        user,
    )

    assert printed.split() == [*["1000000000"] * 3, f"user_id={user}"]
    assert "perffs" not in Path("/proc/mounts").read_text()


@pytest.mark.parametrize("confined", [False, True])
def test_the_probe_prints_what_linux_printed(confined):
    expected = outcomes((HERE / "probe.txt").read_text())
    expected["open_size_written_back"] = "result=E2BIG size=136"  # the simulated release's

    assert outcomes(shell(f"perffs run python3 {HERE}/probe.py", confined=confined)) == expected


def test_descriptors_behave_as_on_this_kernel():
    expected = outcomes(shell(f"python3 {HERE}/descriptors.py"))
    assert not [outcome for outcome in expected.values() if outcome.startswith(("raised", "kill"))]

    assert outcomes(shell(f"perffs run python3 {HERE}/descriptors.py")) == expected


@pytest.mark.parametrize("confined", [False, True])
def test_perf_stat_counts_exactly(confined):
    command = "perffs run --step 1s --rate cycles=1e9 -- perf stat -x, -e cycles true"

    printed = shell(command, confined=confined)

    assert printed.startswith("1000000000,,cycles,"), printed


UNDER_A_TIMER = """
import ctypes, errno, os, select, signal
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.SIGALRM, lambda *_: None)  # without SA_RESTART
signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
print(sum(libc.access(b"/sys/devices/cpu/type", 0) for _ in range(1500)))
print(libc.read(os.pipe()[0], b" ", 1), errno.errorcode[ctypes.get_errno()])
print(libc.pause(), errno.errorcode[ctypes.get_errno()])
signal.setitimer(signal.ITIMER_REAL, 0)
os.chdir("/sys/bus/event_source/devices/cpu")
print(os.getcwd())
"""


def test_a_signal_fails_only_the_calls_that_it_would_on_linux():
    printed = shell(f"perffs run python3 -c '{UNDER_A_TIMER}'", confined=True)

    assert printed.splitlines() == ["0", "-1 EINTR", "-1 EINTR", "/sys/devices/cpu"]


# Debian's kernel refuses its software events to an ordinary user, so there ptrace finds addresses.
@pytest.mark.parametrize(("user", "confined"), [(0, False), (NOBODY, False), (NOBODY, True)])
def test_perf_record_finds_true_addresses_and_callers(user, confined):
    printed = shell(
        f"""
        perffs run -- perf record --no-bpf-event -N -o data -F 1000 -g -e cycles {HERE}/split 600
        perf report -i data --stdio -g none --sort sym --children
        """,
        user,
        confined=confined,
    )

    rows = re.findall(r"^ *([\d.]+)% +[\d.]+% +\[\.\] (\w+)", printed, re.M)
    shares = {symbol: float(share) for share, symbol in rows}
    assert shares.get("heavy") == pytest.approx(75, abs=15), printed
    assert shares.get("main", 0) > 85, printed

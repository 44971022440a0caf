"""--paranoid, --offline, --watchdog and --counters."""

import errno

import pytest

import perffs
from perffs.errors import StartError
from tests.support import commands
from tests.support.machine import fails_with

FILES = (
    "proc/sys/kernel/perf_event_paranoid",
    "proc/sys/kernel/nmi_watchdog",
    "sys/devices/system/cpu/online",
)


def test_the_command_line_has_them():
    flags = ("-m", "generic", "-s", "idle", "--paranoid", "-1", "--watchdog", "--offline", "1,3")

    done = commands.perffs("run", *flags, "--", "cat", *(f"/{path}" for path in FILES))

    assert done.stdout.split() == ["-1", "1", "0,2"]


def test_boot_has_them_and_the_journal_names_them():
    options = {"paranoid": 3, "watchdog": False, "offline": range(2, 4), "counters": 2}

    with perffs.boot(mount=False, **options) as box:
        assert [box.read_text(path) for path in FILES] == ["3\n", "0\n", "0-1\n"]
        assert "--paranoid 3 --offline 2,3 --no-watchdog --counters 2" in box.read_text("journal")


def test_set_has_the_last_word(boot):
    assert boot(paranoid=3, set=[f"{FILES[0]}=1"]).text(FILES[0]) == "1\n"


@pytest.mark.parametrize("machine", ["generic", "amd-zen4", "arm-neoverse"])
def test_counters_is_the_size_of_the_largest_group(boot, machine):
    box = boot(machine=machine, counters=2, watchdog=False)
    leader, _ = box.group(2, "branch-misses cpu=0")

    with fails_with(errno.EINVAL):
        box.open(f"branch-misses cpu=0 group={leader}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offline": "7"}, "--offline: there is no CPU 7"),
        ({"offline": "one"}, "--offline: a CPU in the list must be a number"),
        ({"offline": "0-3"}, "--offline 3: "),
        ({"counters": 33}, "--counters: the number of counters must be from 0 to 32"),
        ({"counters": 2, "machine": "s390"}, "--counters: s390 has no core PMU"),
        ({"watchdog": True, "machine": "ia64"}, "--watchdog: "),
    ],
)
def test_a_bad_value_is_named_by_its_own_option(boot, options, message):
    with pytest.raises(StartError, match=f"^bad option: {message}"):
        boot(**options)


def test_machines_lists_what_the_command_does():
    listed = commands.perffs("machines").stdout.splitlines()[1:]

    assert perffs.machines() == [line.split()[0] for line in listed]

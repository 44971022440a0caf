"""The machines and settings on which tools are known to go wrong."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from perffs.text import shell_word

BASELINE = "baseline"
# Limits do not bind root, so the conditions about them are met as an ordinary user.
_USER = "--uid 1000"


class Condition(NamedTuple):
    name: str
    meaning: str
    options: str  # of `perffs run`
    wrapper: str = ""  # a program that runs the command

    def arguments(self, argv: Sequence[str], shared: Sequence[str] = ()) -> list[str]:
        """What follows `perffs run`."""
        return [*shlex.split(self.options), *shared, "--", *shlex.split(self.wrapper), *argv]

    def command_line(self, argv: Sequence[str], shared: Sequence[str] = ()) -> str:
        """It gives the row's status, and prints its findings."""
        words = ["perffs", "run", "--report", "-", *self.arguments(argv, shared)]
        return " ".join(map(shell_word, words))


CONDITIONS = {
    condition.name: condition
    for condition in (
        Condition(BASELINE, "four CPUs with four counters each", ""),
        Condition("no-pmu", "a virtual machine with no hardware events", "-m vm-no-pmu"),
        Condition("multiplexed", "another tool shares the counters", "--set rivals=flexible"),
        Condition("watchdog", "the NMI watchdog holds one counter", "--watchdog"),
        Condition("occupied", "another tool has pinned every counter", "--set rivals=pinned"),
        Condition(
            "hybrid",
            "the program runs on an efficiency core",
            "-m intel-hybrid --set programs/cpu=20",
        ),
        Condition("offline-cpu", "CPU 1 is offline", "--offline 1"),
        Condition("many-cpus", "272 CPUs", "--cpus 272"),
        Condition("paranoid-3", "an ordinary user may open nothing", f"--paranoid 3 {_USER}"),
        Condition(
            "low-sample-rate",
            "at most 500 samples a second",
            "--set proc/sys/kernel/perf_event_max_sample_rate=500",
        ),
        Condition(
            "small-mlock",
            "rings may lock 16 KiB for each CPU",
            f"--set proc/sys/kernel/perf_event_mlock_kb=16 --paranoid 0 {_USER}",
            wrapper="prlimit --memlock=0 --",
        ),
        Condition(
            "lost-records",
            "20 records in a row are lost",
            "--set 'faults=call=output skip=3 times=20'",
        ),
        Condition("old-kernel", "Linux 3.10", "--kernel 3.10"),
        Condition("arm", "an Arm server", "-m arm-neoverse"),
        Condition("s390", "an IBM mainframe", "-m s390-z16"),
    )
}

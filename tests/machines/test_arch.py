"""The spellings of `arch`."""

import pytest

import perffs
from tests.machines.support import OPENS, outcome
from tests.support import commands

REGISTERS = "task-clock cpu=0 sample_period=1000000 sample_type=regs_user sample_regs_user="


def traits(box):
    """All that an architecture decides."""
    registers = [outcome(box, f"{REGISTERS}{1 << bit}") == OPENS for bit in range(48)]
    files = ("proc/cpuinfo", "proc/kallsyms", "symfs/vmlinux")
    return (
        registers,
        [box.bytes(path) for path in files],
        box.listdir("sys/devices/system/cpu/cpu0"),
    )


@pytest.mark.parametrize(("spelling", "meaning"), [("arm64", "aarch64"), ("riscv64", "x86_64")])
def test_another_spelling_gets_all_the_rules_of_one_architecture(
    boot, machine_file, spelling, meaning
):
    spelled, meant = (boot(machine=machine_file(f'arch = "{one}"')) for one in (spelling, meaning))

    assert traits(spelled) == traits(meant)


def test_the_user_is_warned_of_an_unknown_architecture(machine_file):
    path = machine_file('arch = "aarch46"')
    warning = "arch: 'aarch46' is unknown, and gets the rules of x86_64; did you mean 'aarch64'"

    assert f"perffs: warning: {path}: {warning}" in commands.perffs("check", path).stderr
    with pytest.warns(UserWarning, match=warning):
        perffs.boot(path, mount=False).close()

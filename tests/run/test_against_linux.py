"""The same program, on Linux and under perffs run, prints the same."""

import pytest


def outcomes(text):
    return dict(line.split(": ", 1) for line in text.splitlines())


def test_the_probe_prints_what_linux_printed(anyone):
    expected = outcomes((anyone.public / "probe.txt").read_text())
    # That was a later release than the simulated 6.12, whose attr is 8 bytes shorter.
    expected["open_size_written_back"] = "result=E2BIG size=136"

    printed = anyone.run(anyone.perffs[0], anyone.public / "probe.py").stdout

    assert outcomes(printed) == expected


def test_further_cases_print_what_the_running_kernel_prints(me):
    command = (me.perffs[0], me.public / "more.py")
    expected = outcomes(me.native(*command).stdout)
    assert not [outcome for outcome in expected.values() if outcome.startswith(("raised", "kill"))]

    assert outcomes(me.run(*command).stdout) == expected


@pytest.mark.parametrize("without", ["pidfd_getfd", "host-events"])
def test_rings_and_descriptors_work_on_a_stricter_host(me, without):
    cases = ("fd_", "mmap_", "poll_", "signal_", "record_sample")
    expected = outcomes((me.public / "probe.txt").read_text())

    printed = me.run(me.perffs[0], me.public / "probe.py", *cases, without=without).stdout

    assert outcomes(printed) == {k: v for k, v in expected.items() if k.startswith(cases)}

"""The same program, on Linux and under perffs run, prints the same."""


def outcomes(text):
    return dict(line.split(": ", 1) for line in text.splitlines())


def probe_as_expected(public):
    on_linux = outcomes((public / "probe.txt").read_text())
    # That was a later release than the simulated 6.12, whose attr is 8 bytes shorter.
    return on_linux | {"open_size_written_back": "result=E2BIG size=136"}


def test_the_probe_prints_what_linux_printed(anyone):
    printed = anyone.run(anyone.perffs[0], anyone.public / "probe.py").stdout

    assert outcomes(printed) == probe_as_expected(anyone.public)


def test_further_cases_print_what_the_running_kernel_prints(me):
    command = (me.perffs[0], me.public / "more.py")
    expected = outcomes(me.native(*command).stdout)
    assert not [outcome for outcome in expected.values() if outcome.startswith(("raised", "kill"))]

    assert outcomes(me.run(*command).stdout) == expected

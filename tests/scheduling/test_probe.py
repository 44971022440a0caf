"""Counter scheduling agrees with real kernels, whose output scripts/test-scheduling records."""

from pathlib import Path

import pytest

from tests.support.commands import perffs, require, run

HERE = Path(__file__).parent


def outcomes(text):
    return dict(line.split(":", 1) for line in text.splitlines())


@pytest.mark.parametrize("release", ["6.1", "6.12"])
def test_the_probe_prints_what_linux_printed(fuse, tmp_path, release):
    require("cc")
    run("cc", HERE / "probe.c", "-o", tmp_path / "probe")
    machine = ["--machine", HERE / "qemu.toml", "--kernel", release, "--scenario", "idle"]
    steering = ["--clock", "manual", "--mount", tmp_path / "tree", "--uid", 0]
    probe = [tmp_path / "probe", "manual", HERE / "cases.txt"]

    printed = perffs("run", *machine, *steering, "--", *probe, timeout=110).stdout

    assert outcomes(printed) == outcomes((HERE / f"linux-{release}.txt").read_text())

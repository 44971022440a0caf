"""scripts/demo, in a copy whose setup.sh installs nothing, so that it runs on the tests' perffs."""

import re
import shutil

import pytest

from tests.support.commands import REPO, mounts_under, require, run


@pytest.fixture
def demo(fuse, tmp_path):
    require("dash", "perf")
    scripts = shutil.copytree(REPO / "scripts", tmp_path / "scripts")
    (temporary := tmp_path / "tmp dir").mkdir()

    def start(stand_ins=""):
        with open(scripts / "setup.sh", "a") as setup:
            setup.write(f"need_perffs() {{ :; }}\n{stand_ins}\n")
        default_signals = ("env", "--default-signal")
        command = (*default_signals, "dash", "scripts/demo")
        done = run(*command, check=False, cwd=tmp_path, env={"TMPDIR": temporary})
        assert (mounts_under(tmp_path), list(temporary.iterdir())) == ([], [])
        return done

    return start


def test_it_shows_each_part_at_work(demo):
    done = demo()

    assert (done.returncode, done.stderr) == (0, "")
    for shown in (
        "config:0-20",
        "tasks/4242/comm:worker",
        "\n32000000 24000000 16000000\n48000000\n",
        "multiplexed out",
        "\nEINVAL: ",
        '"type": "COMM"',
        '"type": "SAMPLE"',
        "2,000,000,000",
        ". .venv/bin/activate",
    ):
        assert shown in done.stdout
    found = {name: float(n) for n, name in re.findall(r"([\d.]+)% .* (\w+)\n", done.stdout)}
    assert found == pytest.approx({"dot": 70, "parse": 30}, abs=2)
    assert len(done.stdout.splitlines()) <= 55
    assert max(map(len, done.stdout.splitlines())) <= 100


@pytest.mark.parametrize(("stand_in", "status"), [("return 1", 1), ("kill -INT $$", 130)])
def test_it_unmounts_when_it_is_cut_short(demo, stand_in, status):
    assert demo(f"fold() {{ {stand_in}; }}").returncode == status

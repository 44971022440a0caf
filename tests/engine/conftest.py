import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from perffs.errors import StartError
from perffs.run.engine import build
from tests.support.commands import PERFFS, missing, run

PROGRAMS = Path(__file__).with_name("programs")


class Counted(NamedTuple):
    value: float
    running: int


def executed(*arguments, before=(), **options):
    return run(*before, *PERFFS, "run", "--counts", "executed", *arguments, **options)


def perf_stat(events, *command, flags=(), options=(), before=()):
    stat = ["perf", "stat", "-x;", *options, "-e", events]
    lines = executed(*flags, "--", *stat, *command, before=before).stderr.splitlines()
    return [Counted(float(line.split(";")[0]), int(line.split(";")[3])) for line in lines]


@pytest.fixture(scope="session")
def engine():
    try:
        build.find_valgrind()
    except StartError:
        missing("valgrind")
    return build.ensure_built(print)


@pytest.fixture(scope="session")
def program(engine, tmp_path_factory):
    """Compile one of programs/, once for each set of flags."""
    built = {}

    def compile_once(name, *flags):
        if (name, flags) not in built:
            path = tmp_path_factory.mktemp("program") / Path(name).stem
            bare = ["-nostdlib", "-static"] if name.endswith(".S") else []
            usual = ["-O1", "-g", "-fno-omit-frame-pointer", "-pthread"]
            subprocess.run(["gcc", *usual, *bare, *flags, PROGRAMS / name, "-o", path], check=True)
            built[name, flags] = str(path)
        return built[name, flags]

    return compile_once


@pytest.fixture
def record(tmp_path):
    """Run perf record, and return these fields of each sample."""

    def samples(options, *command, fields="sym", flags=()):
        data = tmp_path / "perf.data"
        done = executed(
            *flags, "--", "perf", "record", "-qN", "-o", data, *options.split(), *command
        )
        samples.printed, samples.data = done.stdout, data
        text = run("perf", "script", "-i", data, "-F", f"ip,{fields}").stdout
        return [one.split() for one in text.strip().split("\n\n" if "-g" in options else "\n")]

    return samples

"""Other people's programs under --counts executed."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.engine.conftest import PROGRAMS, executed, perf_stat
from tests.support.commands import missing, require, run

SECONDS = 300  # they take a tenth of that on a quiet host
pytestmark = [pytest.mark.slow_engine, pytest.mark.timeout(2 * SECONDS)]

PAPI = Path("/usr/share/doc/papi-examples/examples")
VALIDATION = PAPI / "validation_tests"
SHARED = ("display_error", "instructions_testcode", "branches_testcode", "matrix_multiply")

WITH_PY_PERF_EVENT = """
from py_perf_event import Hardware, measure

def counts(size):
    return measure([Hardware.INSTRUCTIONS, Hardware.BRANCH_INSTRUCTIONS], sum, [1] * size)

counts(1)
for size in (1000, 1000, 101_000, 201_000):
    print(*counts(size))
"""


@pytest.fixture(scope="module")
def papi(engine, tmp_path_factory):
    """Build one of PAPI's validation programs, with the flags of its own makefile."""
    if not VALIDATION.is_dir():
        missing("papi-examples")
    directory = tmp_path_factory.mktemp("papi")
    gcc = ["gcc", "-w", "-O1", "-I", PAPI / "testlib"]
    shared = [VALIDATION / f"{name}.c" for name in SHARED]
    run(*gcc, "-c", PAPI / "testlib/test_utils.c", *shared, cwd=directory)

    def build(name):
        run(
            *gcc, VALIDATION / f"{name}.c", *directory.glob("*.o"), "-lpapi", "-o", directory / name
        )
        return directory / name

    return build


@pytest.mark.parametrize(
    ("name", "machine"),
    [
        *((f"papi_{name}", "generic") for name in ("tot_ins", "br_ins", "br_cn", "ld_ins")),
        *((f"papi_{name}", "intel-skylake") for name in ("br_tkn", "br_ntk", "br_ucn")),
        ("papi_br_cn", "intel-sapphirerapids"),
        ("papi_br_ins", "amd-zen4"),
    ],
)
def test_papi_validates_its_preset(papi, name, machine):
    done = executed("--machine", machine, "--", papi(name), timeout=SECONDS)
    assert done.stdout.split()[-1] == "PASSED"


def test_papi_finds_the_model_by_cpuid_and_so_has_its_cache_presets(engine):
    require("papi_command_line")
    done = executed("--", "papi_command_line", "PAPI_L3_TCM")
    assert "PAPI_L3_TCM :" in done.stdout
    assert done.stderr == ""


def test_py_perf_event_measures_a_call(engine):
    done = executed("--", sys.executable, "-c", WITH_PY_PERF_EVENT, timeout=SECONDS)
    first, again, more, most = (list(map(int, line.split())) for line in done.stdout.splitlines())

    assert first == again
    for at in range(2):
        assert more[at] - first[at] == most[at] - more[at] >= 100_000


def test_a_python_loop_counts_the_same_twice(engine):
    loop = ["env", "PYTHONHASHSEED=0", sys.executable, "-Sc", "for _ in range(300_000): pass"]
    (first,), (second,) = (perf_stat("branches", *loop) for _ in "12")
    assert 3_000_000 < first.value < 100_000_000
    assert second.value == pytest.approx(first.value, rel=1e-4)


def test_a_go_program_counts_in_all_its_threads(engine, tmp_path):
    require("go")
    spin = tmp_path / "spin"
    run("go", "build", "-o", spin, PROGRAMS / "spin.go", env={"GOCACHE": tmp_path, "GOFLAGS": ""})
    (branches,) = perf_stat("branches", spin)
    assert 0 < branches.value - 4 * 5_000_000 < 1_000_000


def test_twenty_runs_on_a_busy_host_give_one_count(program):
    script = 'for run in $(seq 20); do perf stat -x, -e instructions,cycles "$@"; done'
    command = ["sh", "-c", script, "sh", program("work.c"), "misses", "100000"]
    rivals = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(2)]
    try:
        done = executed("--executed-in", "work", "--", *command, timeout=SECONDS)
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
    lines = done.stderr.splitlines()
    assert lines == lines[:2] * 20

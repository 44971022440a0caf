"""Every row of a sweep, for correct tools: no false alarm. scripts/test-sweeps runs these."""

import pytest

from tests.support.commands import require
from tests.sweep.rows import PLANTED, findings, sweep

BUSY = ("sh", "-c", "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done")

pytestmark = pytest.mark.timeout(600)


def faults(*command, cwd):
    """What makes a sweep fail, by condition."""
    status, rows = sweep("--timeout", "5m", "--", *command, cwd=cwd, timeout=550)
    assert (rows["baseline"]["status"], rows["baseline"]["events"] > 0) == (0, True)
    found = {
        name: [kind for kind, level in findings(row) if level == "error"]
        + ([row["status"]] if isinstance(row["status"], str) else [])
        for name, row in rows.items()
    }
    assert status == any(found.values())
    return {name: kinds for name, kinds in found.items() if kinds}


@pytest.mark.parametrize("name", [name for name, *_ in PLANTED])
def test_a_fixed_client_has_no_fault(client, tmp_path, name):
    assert faults(client(name, fixed=True), cwd=tmp_path) == {}


@pytest.mark.parametrize("verb", ["stat", "record"])
def test_perf_has_no_fault(tmp_path, verb):
    require("perf")
    assert faults("perf", verb, *BUSY, cwd=tmp_path) == {}


def test_papi_counts_on_one_core_type_only(tmp_path):
    require("papi_command_line")
    papi = ("papi_command_line", "PAPI_TOT_CYC")
    assert faults(*papi, cwd=tmp_path) == {"hybrid": ["one-core-type"]}

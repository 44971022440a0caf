"""scripts/perf-*, the names that the shell scripts have in a checkout."""

import shutil

import pytest

from tests.support.commands import REPO, run


@pytest.mark.parametrize("name", ["perf-list", "perf-stat", "perf-record"])
def test_they_run_in_place_and_as_copies(name, tmp_path):
    for file in (name, "perf-common.sh"):
        shutil.copy(REPO / "scripts" / file, tmp_path)

    for folder in (REPO / "scripts", tmp_path):
        assert run(folder / name, "-h").stdout.startswith(f"Usage: {name} ")

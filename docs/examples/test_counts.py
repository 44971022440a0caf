import pytest


def test_counts_survive_a_busy_pmu(perffs_boot):
    box = perffs_boot(step="1s", rates={"cycles": 2e9}, set={"rivals": "flexible"}, mount=None)

    done = box.run(["./counts"], capture_output=True, text=True, check=True)

    cycles = int(done.stdout.split()[0])
    assert cycles == pytest.approx(2e9, rel=0.01)

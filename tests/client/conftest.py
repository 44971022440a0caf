import pytest

import perffs


@pytest.fixture
def box(perffs_boot):
    """Without a mount, at 1,000 cycles a microsecond, with task 100 alone on CPU 0."""
    machine = perffs_boot(mount=False, rates={"cycles": 1e9})
    machine.spawn(100, comm="app", cpu=0)
    return machine


@pytest.fixture(scope="module")
def shared():
    """For tests that leave the machine as it was, which spares them a boot."""
    with perffs.boot(mount=False) as machine:
        machine.spawn(100)
        yield machine

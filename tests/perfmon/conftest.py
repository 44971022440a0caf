import pytest


@pytest.fixture
def ia64(boot):
    """Task 100 alone on CPU 0, and 200 alone on CPU 1."""
    machine = boot(machine="ia64")
    machine.spawn(100, comm="app", cpu=0)
    machine.spawn(200, comm="other", cpu=1)
    return machine

import pytest


@pytest.fixture
def on(boot):
    """Boot a machine with task 100 alone on CPU 0, at 1,000 cycles a microsecond."""

    def start(machine, *, task=None, **options):
        box = boot(machine=machine, rate=["cycles=1e9"], **options)
        box.spawn(100, **{"comm": "app", "cpu": 0, "stacks": ["main;solve;dot 1"], **(task or {})})
        return box

    return start

import itertools

import pytest


@pytest.fixture
def machine_file(tmp_path):
    """Save the text of a machine file, and return its path."""
    numbers = itertools.count()

    def save(text):
        path = tmp_path / f"machine{next(numbers)}.toml"
        path.write_text(text)
        return path

    return save


@pytest.fixture
def changed(boot, machine_file):
    """Boot a built-in machine with other settings, given as lines of TOML for each PMU."""

    def start(machine, options=None, **pmus):
        tables = "".join(f'[[pmu]]\nname = "{name}"\n{keys}\n' for name, keys in pmus.items())
        return boot(machine=machine_file(f'extends = "{machine}"\n{tables}'), **(options or {}))

    return start

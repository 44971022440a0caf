import functools
from pathlib import Path

import pytest

from tests.support.commands import require, run


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """Builds a client by its name, with its planted bug or without."""
    require("cc")
    folder = tmp_path_factory.mktemp("clients")

    @functools.cache
    def build(name, fixed=False):
        program = folder / (f"{name}_fixed" if fixed else name)
        source = Path(__file__).with_name("clients") / f"{name}.c"
        run("cc", *(["-DFIXED"] if fixed else []), source, "-o", program)
        return program

    return build

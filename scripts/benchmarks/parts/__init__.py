"""Each module here is a part of scripts/bench. To add one, add a file; nothing else lists it.

A part has `ROWS`, a dict from a short name to a function that takes no arguments and yields
`Figure`s. `scripts/bench PART.NAME` runs one row, so a row sets up all that it needs.

For `--against`, a row also runs with an earlier commit's perffs on `PYTHONPATH`. So reach perffs
by its commands and its public API, and give a figure the same `work` on every run.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable

from ..figures import Figure

Row = Callable[[], Iterable[Figure]]


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def rows_of(part: str) -> dict[str, Row]:
    """By their full names, such as `mount.read`."""
    module = importlib.import_module(f"{__name__}.{part}")
    return {f"{part}.{name}": row for name, row in module.ROWS.items()}

"""coverage.py, across the test's process.

The test's process measures into memory with the settings of pytest's process, which adds the
result to its own. So no data file is shared, and the user needs no setting for subprocesses.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_OPTIONS = ("branch", "source", "source_pkgs", "include", "omit", "relative_files", "concurrency")


class Settings(NamedTuple):
    config_file: str | bool
    options: dict[str, Any]


def _current() -> Any:
    """The measurement that is under way, if any. We never import coverage.py unasked."""
    coverage_class = getattr(sys.modules.get("coverage"), "Coverage", None)
    return coverage_class.current() if coverage_class else None


def current_settings() -> Settings | None:
    if (current := _current()) is None:
        return None
    options = {name: current.get_option(f"run:{name}") for name in _OPTIONS}
    return Settings(current.config.config_file or False, options)


@contextlib.contextmanager
def measuring(settings: Settings | None) -> Iterator[Callable[[], bytes | None]]:
    """Gives a function that has the result once the body has ended."""
    if settings is None:
        yield lambda: None
        return
    coverage = __import__("coverage").Coverage(data_file=None, config_file=settings.config_file)
    for name, value in settings.options.items():
        coverage.set_option(f"run:{name}", value)
    # That a test touched none of the measured code is for pytest's process to judge.
    quiet = ["no-data-collected", "module-not-measured", "module-not-imported"]
    coverage.set_option("run:disable_warnings", quiet)
    coverage.start()
    try:
        yield lambda: coverage.get_data().dumps()
    finally:
        coverage.stop()


def add(measured: bytes | None) -> None:
    if measured and (current := _current()):
        theirs = sys.modules["coverage"].CoverageData(no_disk=True)
        theirs.loads(measured)
        current.get_data().update(theirs)

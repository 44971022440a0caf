"""The `perffs_boot` fixture. Every suite loads this, so it imports nothing until it is used."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

import perffs

_BOXES = pytest.StashKey["list[perffs.Box]"]()


@pytest.fixture
def perffs_boot(request: pytest.FixtureRequest) -> Iterator[perffs.Boot]:
    """A function that starts a simulated machine, as `perffs.boot`. Each stops at teardown."""
    boxes = request.node.stash[_BOXES] = []
    with contextlib.ExitStack() as running:

        def boot(machine: Any = None, **options: Any) -> perffs.Box:
            __tracebackhide__ = True
            box = running.enter_context(perffs.boot(machine, **options))
            boxes.append(box)
            return box

        yield boot
    boxes.clear()


@pytest.hookimpl(hookwrapper=True)  # the form that pytest 7 knows too
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    report: pytest.TestReport = (yield).get_result()
    if report.failed and "perffs.client.box" in sys.modules:
        # A fixture of a wider scope boots its own box, and is known by its value.
        given = (getattr(item, "funcargs", None) or {}).values()
        boxes = [*item.stash.get(_BOXES, []), *(v for v in given if isinstance(v, perffs.Box))]
        report.sections += [(f"perffs {box!r}", box.report()) for box in dict.fromkeys(boxes)]

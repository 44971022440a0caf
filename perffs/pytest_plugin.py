"""The fixtures and the mark. Every suite loads this, so it imports nothing until it is used."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator
from typing import Any

import pytest

import perffs

_BOXES = pytest.StashKey["list[perffs.Box]"]()
OWN_BOX = pytest.StashKey["perffs.Box"]()  # the machine that a marked test runs on


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "perffs(machine=None, uid=None, **options): the test's own perf_event_open reaches a"
        " simulated machine, booted with these options of perffs.boot.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    wanted = item.get_closest_marker("perffs") or "perffs_box" in getattr(item, "fixturenames", ())
    if not wanted or item.config.getoption("setuponly", False):
        return None
    from perffs.marked import protocol

    protocol.run(item, nextitem)
    return True


@pytest.fixture
def perffs_box(request: pytest.FixtureRequest) -> perffs.Box:
    """The machine that the test itself runs on. To ask for it is to be marked `perffs`."""
    box = request.node.stash.get(OWN_BOX, None)
    if box is None and not request.config.getoption("setuponly", False):
        pytest.fail("perffs_box needs @pytest.mark.perffs, or to be an argument", pytrace=False)
    return box  # type: ignore[no-any-return]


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
        if OWN_BOX in item.stash:
            boxes.insert(0, item.stash[OWN_BOX])
        report.sections += [(f"perffs {box!r}", box.report()) for box in dict.fromkeys(boxes)]

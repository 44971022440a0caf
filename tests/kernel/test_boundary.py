"""What keeps the kernel's state its own. `lint-imports` checks the imports."""

import ast

import pytest

from perffs.kernel.event import ACTIVE, Cause
from tests.support.commands import REPO
from tests.support.machine import MS

SOURCE = REPO / "perffs"


def attributes(path):
    return [
        node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)
    ]


def test_only_the_table_of_transitions_sets_an_events_state():
    files = [*(SOURCE / "kernel").rglob("*.py"), *(SOURCE / "pmu").rglob("*.py")]

    writers = {
        path.name
        for path in files
        for node in attributes(path)
        if node.attr == "state" and isinstance(node.ctx, ast.Store)
    }

    assert writers == {"event.py"}


def test_nothing_outside_the_kernel_reaches_into_its_objects():
    outside = [path for path in SOURCE.rglob("*.py") if SOURCE / "kernel" not in path.parents]

    reaches = [
        f"{path.relative_to(REPO)}:{node.lineno}"
        for path in outside
        for node in attributes(path)
        if node.attr in ("_core", "_event") and ast.unparse(node.value) != "self"
    ]

    assert reaches == []


def test_a_transition_that_the_table_lacks_is_refused(box):
    event = box.open("cycles pid=100").file._event

    with pytest.raises(KeyError):
        event.change(Cause.DISABLE)  # it still has its counter

    assert event.state is ACTIVE


def test_a_change_to_a_cpu_that_lags_fails_loudly(box):
    event = box.open("cycles pid=100").file._event
    box.system.time.jump(MS)

    with pytest.raises(AssertionError, match="CPU 0 lags"):
        box.kernel._core.membership.disable(event)


def test_the_invariants_notice_a_rate_that_changed_unannounced(box):
    box.open("cycles pid=100")
    rates = box.kernel.world.tasks[100].model.rates

    rates["cycles"] = 1
    with pytest.raises(AssertionError, match="stale rate"):
        box.kernel.check_invariants()
    del rates["cycles"]

"""Running a marked test, from pytest's own process.

Fixtures of a wider scope than the function are set up and torn down here, once, as usual. The
test's process is a fork, so it inherits their values. It sets up the function's own fixtures,
runs the test and tears those down, all on the simulated machine.
"""

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import pytest
from _pytest.runner import call_and_report

import perffs
from perffs.client.forking import keep_closed_events, run_forked
from perffs.errors import signal_name
from perffs.marked import fresh, inside
from perffs.marked.inside import Outcome
from perffs.pytest_plugin import OWN_BOX

__tracebackhide__ = True

_ALARM_GRACE_SECONDS = 20


def run(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Stands in for pytest's `pytest_runtest_protocol`."""
    hooks = item.ihook
    hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    if getattr(item, "_request", None) is False:
        item._initrequest()  # type: ignore[attr-defined]  # it is being run again
    with _only_wide_fixtures(item):
        prepared = call_and_report(item, "setup", log=False)
    reports = _run_on_a_machine(item, prepared) if prepared.passed else [prepared]
    their_teardown = reports.pop() if reports[-1].when == "teardown" else None
    for report in reports:
        hooks.pytest_runtest_logreport(report=report)
    if item.session.shouldfail or item.session.shouldstop:
        nextitem = None  # so that every fixture is torn down
    our_teardown = call_and_report(item, "teardown", log=False, nextitem=nextitem)
    hooks.pytest_runtest_logreport(report=_one_teardown(their_teardown, our_teardown))
    if hasattr(item, "_request"):
        vars(item).update(_request=False, funcargs=None)  # as pytest does, to free the values
    hooks.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _one_teardown(theirs: pytest.TestReport | None, ours: pytest.TestReport) -> pytest.TestReport:
    if theirs is None:
        return ours
    theirs.sections += [one for one in ours.sections if one[0].endswith("teardown")]
    if ours.failed and not theirs.failed:
        theirs.outcome, theirs.longrepr = ours.outcome, ours.longrepr
    return theirs


def _options(item: pytest.Item) -> dict[str, Any]:
    """The marks of a module, a class, a test and a parameter add up, and the closest wins."""
    options: dict[str, Any] = {"mount": None}
    for mark in reversed(list(item.iter_markers("perffs"))):
        if len(mark.args) > 1:
            raise TypeError("the perffs mark takes only the machine by position")
        if mark.args:
            options["machine"] = mark.args[0]
        options |= mark.kwargs
    if options.get("counts") == "executed" and options.get("step") is None:
        options.setdefault("clock", "realtime")  # or there would be counts that took no time
    return options


def _needs_an_exec(item: pytest.Item) -> bool:
    marks = (mark.kwargs for mark in item.iter_markers("perffs"))
    return next((one["counts"] for one in marks if "counts" in one), None) == "executed"


@contextlib.contextmanager
def _only_wide_fixtures(item: pytest.Item) -> Iterator[None]:
    """A fresh interpreter inherits nothing, so for it we set up no fixture at all."""
    info = getattr(item, "_fixtureinfo", None)
    if info is None:
        yield
        return
    names = item.fixturenames  # type: ignore[attr-defined]
    definitions = {} if _needs_an_exec(item) else info.name2fixturedefs
    wide = [n for n in names if n in definitions and definitions[n][-1].scope != "function"]
    vars(item)["fixturenames"] = wide
    try:
        yield
    finally:
        vars(item)["fixturenames"] = names


def _run_on_a_machine(item: pytest.Item, prepared: pytest.TestReport) -> list[pytest.TestReport]:
    """The reports of the test's process or, where it gave none, one that says why."""
    with contextlib.ExitStack() as running:
        file = running.enter_context(tempfile.TemporaryFile())
        start = partial(_start_and_wait, item, file, running)
        reraise = (pytest.exit.Exception, KeyboardInterrupt)
        call = pytest.CallInfo.from_call(start, "call", reraise=reraise)
        outcome = Outcome.read(file, item.config)
        outcome.replay_on(item)
        if outcome.finished:
            return outcome.reports
        # The failure belongs to the first phase that has no report.
        phases = {report.when for report in outcome.reports}
        if OWN_BOX not in item.stash or "setup" not in phases:
            call.when = "setup"
        elif "call" in phases:
            call.when = "teardown"
        _keep_last_output(item, call.when)
        return [*outcome.reports, item.ihook.pytest_runtest_makereport(item=item, call=call)]


def _start_and_wait(item: pytest.Item, file: IO[bytes], running: contextlib.ExitStack) -> None:
    __tracebackhide__ = False  # or pytest remarks that it has no frame to show
    options = _options(item)
    uid = options.pop("uid", None)
    # pytest-timeout's alarm goes with the test, so that the traceback shows where it hung.
    # Here it rings only later, in case the test's process does not obey.
    alarm, _ = signal.getitimer(signal.ITIMER_REAL)
    if alarm:
        signal.setitimer(signal.ITIMER_REAL, alarm + _ALARM_GRACE_SECONDS)
    box = item.stash[OWN_BOX] = running.enter_context(perffs.boot(**options))
    running.callback(item.stash.__delitem__, OWN_BOX)
    keep_closed_events(box)
    if _needs_an_exec(item):
        status = fresh.run(item, box, file, uid)
    else:
        if factory := getattr(item, "funcargs", {}).get("tmp_path_factory"):
            factory.getbasetemp()  # it is made on first use, and the fork must not make its own
        status = os.waitstatus_to_exitcode(
            run_forked(box, partial(inside.run_forked, item, file, alarm), item.nodeid, uid)
        )
    if not Outcome.read(file, item.config).finished:
        how = f"exited with {status}" if status >= 0 else f"died of {signal_name(-status)}"
        pytest.fail(f"the test's process {how} before the test had ended", pytrace=False)


def _keep_last_output(item: pytest.Item, when: str) -> None:
    """A process that crashed has left what it printed in the files that capture it."""
    manager = item.config.pluginmanager.getplugin("capturemanager")
    if manager and manager.is_globally_capturing():
        out, err = manager.read_global_capture()
        item.add_report_section(when, "stdout", out)
        item.add_report_section(when, "stderr", err)

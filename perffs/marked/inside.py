"""The test's own process. It writes what happens to a file, as it happens, in case it crashes."""

import contextlib
import pickle
import signal
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import pytest
from _pytest.runner import runtestprotocol

from perffs.marked import lines


class _Writer:
    """The only plugin here that hears reports. Others would print them, or send them to xdist."""

    def __init__(self, config: pytest.Config, file: IO[bytes]) -> None:
        self._config = config
        self._file = file
        hook = config.hook.pytest_runtest_logreport
        for listener in hook.get_hookimpls():
            hook._remove_plugin(listener.plugin)
        config.pluginmanager.register(self)

    def write(self, kind: str, value: object) -> None:
        self._file.write(pickle.dumps((kind, value)))
        self._file.flush()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        report.user_properties = [(name, _portable(one)) for name, one in report.user_properties]
        config = self._config
        # It is in this hook that pytest fails a test for its subtests, which only we have counted.
        config.hook.pytest_report_teststatus(report=report, config=config)
        self.write(
            "report", config.hook.pytest_report_to_serializable(config=config, report=report)
        )


def _portable(value: object, otherwise: object = None) -> object:
    """The value if another process can rebuild it. Otherwise its text, or a stand-in."""
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return otherwise or str(value)
    return value


def run(item: pytest.Item, file: IO[bytes], measure: lines.Settings | None) -> None:
    """Set up, run and tear down the test."""
    writer = _Writer(item.config, file)
    with lines.measuring(measure) as measured, warnings.catch_warnings(record=True) as heard:
        try:
            runtestprotocol(item, nextitem=None if _can_tear_down_all() else item.parent)  # type: ignore[arg-type]
        except pytest.exit.Exception as request:
            writer.write("exit", (request.msg, request.returncode))
    for one in heard:
        category = _portable(one.category, Warning)
        writer.write("warning", (str(one.message), category, one.filename, one.lineno))
    writer.write("lines", measured())
    writer.write("finished", True)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def _can_tear_down_all() -> bool:
    """Before 8.2, each use of a wide fixture adds its finalizer again, even if it is inherited."""
    return pytest.version_tuple >= (8, 2)


def run_forked(item: pytest.Item, file: IO[bytes], alarm: float) -> None:
    """What pytest's process has set up stays, and is that process's to tear down."""
    stack = item.session._setupstate.stack
    del stack[item]
    for finalizers, _ in stack.values():
        finalizers.clear()
    signal.setitimer(signal.ITIMER_REAL, alarm)
    run(item, file, lines.current_settings())


def _entries(file: IO[bytes]) -> Iterator[tuple[str, Any]]:
    file.seek(0)
    with contextlib.suppress(EOFError, pickle.UnpicklingError):  # a crash may cut the last one
        while True:
            yield pickle.load(file)


@dataclass
class Outcome:
    """What the test's process wrote."""

    reports: list[pytest.TestReport] = field(default_factory=list)
    warnings: list[tuple[str, type[Warning], str, int]] = field(default_factory=list)
    others: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, file: IO[bytes], config: pytest.Config) -> "Outcome":
        outcome = cls()
        for kind, value in _entries(file):
            if kind == "report":
                report = config.hook.pytest_report_from_serializable(config=config, data=value)
                outcome.reports.append(report)
            elif kind == "warning":
                outcome.warnings.append(value)
            else:
                outcome.others[kind] = value
        return outcome

    @property
    def finished(self) -> bool:
        return "finished" in self.others

    def replay_on(self, item: pytest.Item) -> None:
        """Let all but the reports take effect in pytest's own process."""
        for report in self.reports:
            report.nodeid = item.nodeid  # xdist may have added a group to it
        for text, category, filename, lineno in self.warnings:
            try:
                warning = category(text)
            except TypeError:  # its constructor wants more than a message
                warning = Warning(text)
            message = warnings.WarningMessage(warning, category, filename, lineno)
            details = {"when": "runtest", "nodeid": item.nodeid, "location": None}
            item.ihook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": message, **details}
            )
        lines.add(self.others.get("lines"))
        if "exit" in self.others:
            pytest.exit(*self.others["exit"])

"""A marked test in a new interpreter, since a process can enter the engine only at an exec.

That interpreter is a pytest with the same options. It collects the test's file, runs the one test
with fixtures of its own, and exits before any plugin can write a summary or a cache.
"""

import contextlib
import os
import pickle
import sys
import tempfile
from typing import IO, NamedTuple, NoReturn

import pytest

import perffs
from perffs.client.forking import borrow, lend
from perffs.client.link import Lease
from perffs.host import channel
from perffs.marked import inside, lines
from perffs.pytest_plugin import OWN_BOX


class _Orders(NamedTuple):
    arguments: list[str]
    path: str
    names: list[str]  # of the test and the classes around it
    cwd: str
    lease: Lease
    outcome_fd: int
    measure: lines.Settings | None


def _names(item: pytest.Item) -> list[str]:
    inside_file = (node for node in item.listchain() if node.path == item.path)
    return [node.name for node in inside_file]


def _arguments(config: pytest.Config, temporary: str) -> list[str]:
    """Ours go before a `--`, and else last, where they win over the user's."""
    ours = [f"--basetemp={temporary}", f"--rootdir={config.rootpath}", "--capture=fd"]
    if config.pluginmanager.hasplugin("xdist"):
        ours += ["--numprocesses=0", "--dist=no"]
    if config.pluginmanager.hasplugin("pytest_cov"):
        ours.append("--no-cov")
    if config.pluginmanager.hasplugin("timeout"):
        ours.append("--timeout=0")  # pytest's own process keeps the time
    given = list(map(str, config.invocation_params.args))
    end = given.index("--") if "--" in given else len(given)
    return [*given[:end], *ours, *given[end:]]


def run(item: pytest.Item, box: perffs.Box, file: IO[bytes], uid: int | None) -> int:
    """Returns its `returncode`. What pytest itself printed there is kept for a failure."""
    with tempfile.TemporaryDirectory(prefix="perffs-test-") as temporary:
        lease = lend(box)
        orders = _Orders(
            _arguments(item.config, os.path.join(temporary, "base")),
            str(item.path),
            _names(item),
            os.getcwd(),
            lease,
            file.fileno(),
            lines.current_settings(),
        )
        done = box.run(
            channel.python_calling(__name__),
            input=pickle.dumps((sys.path, orders)),
            capture_output=True,
            cwd=item.config.invocation_params.dir,
            pass_fds=[lease.door_fd, file.fileno()],
            uid=uid,
        )
    if done.returncode:
        item.add_report_section("setup", "stderr", os.fsdecode(done.stdout + done.stderr))
    return done.returncode


class _OneTest:
    def __init__(self, orders: _Orders) -> None:
        self._orders = orders

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        session.config.args = [self._orders.path]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> NoReturn:
        orders = self._orders
        item = next((item for item in session.items if _names(item) == orders.names), None)
        if item is None:
            pytest.exit(f"a fresh interpreter does not find {'::'.join(orders.names)}", 1)
        os.chdir(orders.cwd)
        item.stash[OWN_BOX] = borrow(orders.lease)
        with open(orders.outcome_fd, "wb") as file, _warning_filters(item):
            inside.run(item, file, orders.measure)
        os._exit(0)


def _warning_filters(item: pytest.Item) -> contextlib.AbstractContextManager[None]:
    from _pytest.warnings import catch_warnings_for_item

    return catch_warnings_for_item(item.config, item.ihook, "runtest", item)


def main() -> None:
    sys.path[:], orders = pickle.load(sys.stdin.buffer)
    sys.exit(pytest.main(orders.arguments, plugins=[_OneTest(orders)]) or 1)

"""perfmon through a real mount."""

import errno
import os
import select

import pytest

from tests.perfmon.support import count_of, create, worked_session
from tests.support.commands import run
from tests.support.machine import fails_with


@pytest.fixture
def tree(mount):
    mounted = mount("--machine", "ia64", "--scenario", "idle")
    mounted.spawn(100)
    return mounted


def test_an_open_buffer_follows_the_samples_and_outlasts_destroy(tree):
    context = worked_session(tree)
    path = tree.path / context.path / "buffer"
    assert (path.stat().st_mode & 0o777, path.stat().st_size) == (0o444, 16384)
    with fails_with(errno.EACCES):
        os.open(path, os.O_WRONLY)

    with open(path, "rb", buffering=0) as buffer:
        assert count_of(os.pread(buffer.fileno(), 56, 0)) == 0
        tree.advance(3000)
        full = os.pread(buffer.fileno(), 16384, 0)
        context.ctl("destroy")

        assert count_of(full) == 3
        assert not path.exists()
        assert os.pread(buffer.fileno(), 16384, 0) == full


def test_browsing_consumes_no_notification(tree, tmp_path):
    context = worked_session(tree)
    tree.advance(3000)

    assert run("grep", "-r", "nowhere", tree.path, check=False).returncode == 1
    run("cp", "-r", tree.path / "perfmon", tmp_path / "copy")

    assert (context.text("notify"), context.text("notify")) == ("100 0x10\n", "")


def test_poll_waits_for_a_notification_in_real_time(tree):
    context = create(tree, 100, "notify=self").sample(10**8, "notify")
    with open(tree.path / context.path / "notify", "rb", buffering=0) as notify:
        poller = select.poll()
        poller.register(notify, select.POLLIN)
        assert poller.poll(0) == []

        tree.write("clock/mode", "realtime")
        assert poller.poll(60_000) == [(notify.fileno(), select.POLLIN)]
        assert notify.read(100) == b"100 0x10\n"

        context.ctl("destroy")
        assert poller.poll(60_000) == [(notify.fileno(), select.POLLHUP)]

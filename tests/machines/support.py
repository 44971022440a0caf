"""Verbs that the tests of all machines share."""

import errno

from tests.support.machine import fails_with

OPENS = None


def sysfs(box, path):
    return box.text(f"sys/devices/{path}")


def sysfs_files(box, folder):
    """A folder's files, each without its one final newline."""
    texts = {name: sysfs(box, f"{folder}/{name}") for name in box.listdir(f"sys/devices/{folder}")}
    assert all(text.endswith("\n") for text in texts.values())
    return {name: text[:-1] for name, text in texts.items()}


def outcome(box, request):
    """OPENS, or the errno of the refusal."""
    try:
        box.open(request).close()
    except OSError as error:
        return error.errno
    return OPENS


def fill_group(box, *events, target="cpu=0"):
    leader = box.open(f"{events[0]} {target}")
    return [leader, *(box.open(f"{event} {target} group={leader}") for event in events[1:])]


def group_outcome(box, *events, target="cpu=0"):
    """That of opening the last of these events, in a group of the others."""
    if len(events) == 1:
        return outcome(box, f"{events[0]} {target}")
    group = fill_group(box, *events[:-1], target=target)
    return outcome(box, f"{events[-1]} {target} group={group[0]}")


def assert_last_breaks_the_group(box, *events, target="cpu=0"):
    leader, *_ = group = fill_group(box, *events[:-1], target=target)
    assert [member.status["state"] for member in group] == ["ACTIVE"] * len(group)
    with fails_with(errno.EINVAL, "could never fit"):
        box.open(f"{events[-1]} {target} group={leader}")


def logged(box):
    """The log's lines, without their times."""
    return [line.partition("] ")[2] for line in box.text("log").splitlines()]

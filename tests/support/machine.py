"""One set of verbs for a machine, whether it is in this process or behind a real mount."""

import contextlib
import errno
import json
import os
from pathlib import Path

import pytest

from perffs.config import scenario as scenarios
from perffs.config import schema
from perffs.config.options import Options, load
from perffs.machine.system import System
from perffs.tree.nodes import finish

MS = 1_000_000


@contextlib.contextmanager
def fails_with(code, reason=""):
    with pytest.raises(OSError) as caught:
        yield caught
    assert errno.errorcode[caught.value.errno] == errno.errorcode[code], caught.value
    assert reason in str(caught.value)


def key_values(text):
    pairs = (line.split(" ", 1) for line in text.splitlines())
    return {key: _number_or_text(value) for key, value in pairs}


def _number_or_text(value):
    try:
        return int(value, 0)
    except ValueError:
        return value


class Tree:
    """Subclasses supply bytes, write, mkdir, rmdir and listdir."""

    def __init__(self):
        self._opened = 0

    def text(self, path):
        return self.bytes(path).decode()

    def advance(self, duration):
        self.write("clock/advance", duration)

    def spawn(self, pid, **fields):
        self.write("spawn", json.dumps({"pid": pid, **fields}))
        return pid

    def open(self, request, name=None):
        """A refused request leaves no slot behind."""
        self._opened += 1
        name = name or f"e{self._opened}"
        self.mkdir(f"events/{name}")
        try:
            self.write(f"events/{name}/open", request)
        except OSError:
            self.rmdir(f"events/{name}")
            raise
        return Event(self, name)

    def group(self, size, request, leader=""):
        first = self.open(f"{request} {leader}")
        return [first, *(self.open(f"{request} group={first}") for _ in range(size - 1))]

    def stats(self):
        return key_values(self.text("stats"))

    def set_online(self, cpu, online):
        self.write(f"sys/devices/system/cpu/cpu{cpu}/online", int(online))

    def sysctl(self, name, value):
        self.write(f"proc/sys/kernel/{name}", value)


class Event:
    def __init__(self, tree, name):
        self.tree, self.name, self.path = tree, name, f"events/{name}"

    def __str__(self):
        return self.name

    def text(self, file):
        return self.tree.text(f"{self.path}/{file}")

    def bytes(self, file):
        return self.tree.bytes(f"{self.path}/{file}")

    def count(self):
        """(value, time_enabled, time_running)"""
        return tuple(map(int, self.text("count").split()))

    value = property(lambda self: self.count()[0])
    running = property(lambda self: self.count()[2])
    truth = property(lambda self: int(self.text("truth")))
    id = property(lambda self: int(self.text("id")))
    status = property(lambda self: key_values(self.text("status")))
    attr = property(lambda self: key_values(self.text("attr")))

    def ms(self):
        """(time_enabled, time_running) in milliseconds"""
        return tuple(ns / MS for ns in self.count()[1:])

    def records(self, *types):
        every = map(json.loads, self.text("records").splitlines())
        return [record for record in every if not types or record["type"] in types]

    def drain(self):
        return self.bytes("ring")

    def ctl(self, request, value=1):
        self.tree.write(f"{self.path}/ctl/{request}", value)

    def inject(self, **record):
        self.tree.write(f"{self.path}/inject", json.dumps(record))

    def close(self):
        self.tree.rmdir(self.path)

    @property
    def file(self):
        """The kernel's EventFile, on a machine in this process."""
        return self.tree.system.tree.slots[self.name].file


class InProcess(Tree):
    """A manual clock and no tasks, unless told otherwise. `toml` is a scenario's text."""

    def __init__(self, toml=None, **options):
        super().__init__()
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in options.items()}
        if isinstance(options.get("machine"), Path):
            options["machine"] = str(options["machine"])
        setup = load(Options(**{"clock": "manual", "scenario": "idle", **options}))
        if toml is not None:
            data = schema.parse_toml(toml, "test.toml")
            setup = setup._replace(scenario=scenarios.from_data(data, "test.toml"))
        self.system = System(setup)
        self.files = self.system.files
        self.kernel = self.system.kernel

    def bytes(self, path):
        return self.files.read(path)

    def write(self, path, value, append=False):
        finish(self.files.write(path, str(value).encode(), append=append))

    def mkdir(self, path):
        self.files.mkdir(*self.files.parent_of(path))

    def rmdir(self, path):
        self.files.rmdir(*self.files.parent_of(path))

    def listdir(self, path):
        return sorted(self.files.resolve(path).directory().names())


class Mounted(Tree):
    def __init__(self, path, process):
        super().__init__()
        self.path, self.process = Path(path), process

    def bytes(self, path):
        return (self.path / path).read_bytes()

    def write(self, path, value, append=False):
        fd = os.open(self.path / path, os.O_WRONLY | (os.O_APPEND if append else os.O_TRUNC))
        try:
            os.write(fd, f"{value}\n".encode())
        except OSError as error:
            raise OSError(error.errno, self.text("error")) from None
        finally:
            os.close(fd)

    def mkdir(self, path):
        (self.path / path).mkdir()

    def rmdir(self, path):
        (self.path / path).rmdir()

    def listdir(self, path):
        return sorted(os.listdir(self.path / path))

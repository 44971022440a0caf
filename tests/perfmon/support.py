"""perfmon's files, as verbs."""

import struct

from tests.support.machine import key_values

CYCLES, INSTRUCTIONS = 0x1208, 0x808  # counted in user mode
SYSTEM_WIDE = 0x40


def pairs(line):
    return {key: int(value, 0) for key, value in (word.split("=") for word in line.split())}


class Context:
    def __init__(self, tree, pid):
        self.tree, self.pid, self.path = tree, pid, f"perfmon/contexts/{pid}"

    def write(self, file, *lines):
        self.tree.write(f"{self.path}/{file}", "\n".join(lines))

    def ctl(self, *commands):
        self.write("ctl", *commands)

    def text(self, file):
        return self.tree.text(f"{self.path}/{file}")

    status = property(lambda self: key_values(self.text("status")))
    buffer = property(lambda self: self.tree.bytes(f"{self.path}/buffer"))
    samples = property(lambda self: [pairs(line) for line in self.text("samples").splitlines()])

    @property
    def pmds(self):
        rows = map(str.split, self.text("pmd").splitlines())
        return {int(row[0]): int(row[1]) for row in rows}

    def start(self, pmcs, pmds=()):
        self.ctl("enable")
        self.write("pmc", *pmcs)
        self.write("pmd", *pmds)
        self.ctl("start")
        return self

    def sample(self, period, options=""):
        """Cycles on PMD4."""
        return self.start(
            [f"4 {CYCLES} {options}"], [f"4 -{period} short=-{period} long=-{period}"]
        )

    def fork(self, pid, how="fork", options=""):
        self.tree.write(f"tasks/{self.pid}/ctl/{how}", f"{pid} {options}")
        return Context(self.tree, pid)


def create(tree, pid=100, request=""):
    tree.write("perfmon/create", f"pid={pid} {request}")
    return Context(tree, pid)


def buffers(tree):
    return [pairs(line) for line in tree.text("perfmon/buffers").splitlines()]


def sessions(tree):
    return key_values(tree.text("perfmon/sessions"))


def count_of(buffer):
    return struct.unpack_from("<Q", buffer, 16)[0]


def worked_session(tree):
    """Three entries that record PMD5, at two instructions a cycle and a cycle a nanosecond."""
    return create(tree, 100, "entries=3 pmds=0x20 notify=self").start(
        ["4 0x1208 notify reset=0x20", "5 0x808"], ["4 -1000 short=-1000 long=-5000", "5 0"]
    )

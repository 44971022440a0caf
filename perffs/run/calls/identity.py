"""The calls by which a program asks what it runs on, and those that identity/ must hear of."""

import contextlib
import ctypes
import errno
import mmap
import os
import posixpath
import signal
import struct

from perffs.host import memory, portable, procfs, syscalls
from perffs.host.arch import HOST
from perffs.run.calls import paths
from perffs.run.calls.trap import FilterOptions, Sleeps, Trap
from perffs.run.descriptors.reopening import check_not_an_event
from perffs.run.identity.processor import Processor
from perffs.run.identity.procfiles import ENDINGS, ProcFiles
from perffs.run.identity.whereabouts import cpu_of
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, AtStop, Call
from perffs.run.trap.tracee import Tracee
from perffs.text import encode

_UTS_FIELD = 65
_RELEASE_AT = 2 * _UTS_FIELD  # in struct new_utsname
_NOT_FOR_READING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC | portable.O_PATH
# Where each call has its flags.
_OPENS = {"open": 1, "openat": 2}
_STATS = {"newfstatat": 3, "statx": 2}


def _getcpu(session: Session, call: Call) -> Answer:
    cpu = cpu_of(session, call.tid)
    for address, number in zip(call.args, (cpu.index, cpu.socket), strict=False):
        if address:
            memory.write(call.tid, address, struct.pack("I", number), "the result")
    return 0


def _uname(session: Session, call: Call) -> Answer:
    """If it can be had to, the caller asks the host itself: its UTS namespace may not be ours."""
    release = encode(session.system.tree.uts_release or "").ljust(_UTS_FIELD, b"\0")

    def finish(tracee: Tracee | None) -> int:
        if tracee:
            tracee.inject("uname", call.args[0])
        else:
            names = ctypes.create_string_buffer(6 * _UTS_FIELD)
            syscalls.syscall("uname", names)
            memory.write(call.tid, call.args[0], names.raw, "struct utsname")
        with contextlib.suppress(memory.OutOfReach):
            memory.write(call.tid, call.args[0] + _RELEASE_AT, release, "struct utsname")
        return 0

    return AtStop(finish) if call.tracee else finish(None)


def _map_code(session: Session, call: Call) -> Answer:
    if call.tracee and call.args[2] & mmap.PROT_EXEC:
        session.family.observer(Processor).before_mapping_code(call.tracee, call)
    return PASS


def _sigaction(session: Session, call: Call) -> Answer:
    if call.tracee and call.integer(0) == signal.SIGSEGV and call.args[1]:
        session.family.observer(Processor).segv.note(call.tracee, call.args[1])
    return PASS


def _look_up(session: Session, call: Call) -> Answer:
    """A filter cannot read a path, so every such call comes here. Nearly all pass at once."""
    start, given = paths.named_by(call)
    path = os.fsdecode(given)
    may_be_an_event = session.table.by_link and path[-1:].isdigit()
    if start and (session.options.own_cgroups or may_be_an_event or path.endswith(ENDINGS)):
        path = f"{procfs.link(start)}/{path}"
    if "/cgroup" in path and (real := session.cgroups.stand_in(posixpath.normpath(path))):
        return paths.serve_from(call, real)
    if call.name not in _OPENS:
        return PASS
    flags = call.args[_OPENS[call.name]]
    if may_be_an_event and not flags & (os.O_NOFOLLOW | os.O_DIRECTORY | portable.O_PATH):
        check_not_an_event(session.table, call.tid, posixpath.normpath(path))
    if path.endswith(ENDINGS) and not flags & (_NOT_FOR_READING | os.O_DIRECTORY):
        files = session.family.observer(ProcFiles)
        return files.open(call, posixpath.normpath(path), bool(flags & os.O_CLOEXEC))
    return PASS


def _lookups(options: FilterOptions) -> list[Trap]:
    spared = _NOT_FOR_READING if options.own_cgroups else _NOT_FOR_READING | os.O_DIRECTORY
    found = [
        Trap(name, seccomp.if_bits(flags, spared, 0), _look_up, Sleeps.ON_ITS_PATH)
        for name, flags in _OPENS.items()
    ]
    if options.own_cgroups:
        # Programs that walk large trees use lstat, and so are spared.
        unusual = syscalls.AT_SYMLINK_NOFOLLOW | syscalls.AT_EMPTY_PATH
        rules = {name: seccomp.if_bits(at, unusual, 0) for name, at in _STATS.items()}
        rules |= {"stat": seccomp.ALWAYS}
        found += [Trap(name, rule, _look_up) for name, rule in rules.items()]
    return found


def traps(options: FilterOptions) -> list[Trap]:
    found = [
        Trap("getcpu", seccomp.ALWAYS, _getcpu),
        Trap("rseq", seccomp.refuse(errno.ENOSYS), lambda session, call: -errno.ENOSYS),
    ]
    if options.own_release:
        found.append(Trap("uname", seccomp.ALWAYS, _uname))
    if not options.traced:
        return found  # a signal could make the others fail, and nobody would restart them
    found += _lookups(options)
    if HOST.name == "x86_64":
        is_code = seccomp.if_bits(2, mmap.PROT_EXEC, mmap.PROT_EXEC)
        found += [
            Trap("mmap", is_code, _map_code),
            Trap("rt_sigaction", seccomp.if_among(0, signal.SIGSEGV), _sigaction),
        ]
    return found

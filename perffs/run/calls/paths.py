"""The calls that take a path, trapped only where the host allows no mount namespace.

A filter cannot read a path, so all of them come here, and nearly all pass at once. For a file of
the mirror, the daemon makes the common calls itself, which also works under a debugger. Any other
call is made again by its caller, with the real path: only it can change its directory, and a file
of the host must be opened with its rights and not with ours.
"""

import ctypes
import errno
import os
import re
import stat
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from perffs.abi.words import as_int
from perffs.host import fuse_files, memory, portable, procfs, syscalls
from perffs.host.arch import HOST
from perffs.host.fuse_files import OPEN_HOW
from perffs.host.syscalls import AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, PATH_MAX
from perffs.run.calls.trap import FilterOptions, Sleeps, Trap
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, AtStop, Call
from perffs.run.trap.tracee import Tracee

_MAY_LEAD_TO_THE_MACHINE = re.compile(rb"(?:^|/)(?:sys|proc)(?:/|$)").search
_LINK_OF_A_PROCESS = re.compile(r"/proc/(self|thread-self|\d+)/(cwd|fd/\d+)").fullmatch
_OPENS = ("open", "openat", "openat2", "creat")

# Serves a call on a file of the mirror, given its real path. PASS leaves that to the caller.
_Server = Callable[[Call, "_Form", str], Answer]


class _Form(NamedTuple):
    """How a call names its file. Other arguments are counted from the path."""

    path: int  # 0, or 1 after a directory's descriptor
    serve: _Server = lambda call, form, real: PASS
    follows: bool = True  # a link at the end of the path
    flags: int = 0  # where it has flags, if it does
    no_follow: int = AT_SYMLINK_NOFOLLOW  # the flag that overrules `follows`

    def argument(self, call: Call, after_path: int) -> int:
        return call.args[self.path + after_path]

    def flags_of(self, call: Call) -> int:
        if call.name == "openat2":
            how = memory.read(call.tid, call.args[2], OPEN_HOW.size, "struct open_how")
            return int(OPEN_HOW.unpack(how)[0])
        return as_int(self.argument(call, self.flags)) if self.flags else 0


def _open(call: Call, form: _Form, real: str) -> Answer:
    flags = form.flags_of(call)
    if flags & portable.O_PATH:
        if os.path.islink(real):
            return PASS
        flags &= os.O_DIRECTORY | os.O_CLOEXEC  # the listener cannot hand over an O_PATH file
    if flags & os.O_CREAT and not os.path.lexists(real):
        return _change(call, form, real)
    if flags & os.O_ACCMODE != os.O_RDONLY or flags & os.O_TRUNC:
        return -errno.EISDIR if stat.S_ISDIR(os.stat(real).st_mode) else -errno.EROFS
    return call.hand_over(os.open(real, flags), close_on_exec=bool(flags & os.O_CLOEXEC))


def _change(call: Call, form: _Form, real: str) -> Answer:
    os.stat(os.path.dirname(real))
    return -errno.EROFS


def _make(call: Call, form: _Form, real: str) -> Answer:
    return -errno.EEXIST if os.path.lexists(real) else _change(call, form, real)


def _access(call: Call, form: _Form, real: str) -> Answer:
    mode, wanted = os.lstat(real).st_mode, form.argument(call, 1)
    if wanted & os.W_OK:
        return -errno.EROFS
    return -errno.EACCES if wanted & os.X_OK and not mode & stat.S_IXUSR else 0


def _stat(call: Call, form: _Form, real: str) -> Answer:
    found = ctypes.create_string_buffer(HOST.stat_bytes)
    syscalls.syscall("newfstatat", AT_FDCWD, os.fsencode(real), found, AT_SYMLINK_NOFOLLOW)
    memory.write(call.tid, form.argument(call, 1), found.raw, "struct stat")
    return 0


def _statx(call: Call, form: _Form, real: str) -> Answer:
    _, _, flags, mask, address, _ = call.args
    memory.write(call.tid, address, syscalls.statx(AT_FDCWD, real, flags, mask), "struct statx")
    return 0


def _readlink(call: Call, form: _Form, real: str) -> Answer:
    return _answer_readlink(call, form, os.readlink(real))


def _answer_readlink(call: Call, form: _Form, target: str) -> int:
    if (room := as_int(form.argument(call, 2))) <= 0:
        return -errno.EINVAL
    data = os.fsencode(target)[:room]
    memory.write(call.tid, form.argument(call, 1), data, "the buffer")
    return len(data)


_FORMS = {
    "open": _Form(0, _open, flags=1, no_follow=os.O_NOFOLLOW),
    "openat": _Form(1, _open, flags=1, no_follow=os.O_NOFOLLOW),
    "openat2": _Form(1, _open, no_follow=os.O_NOFOLLOW),
    "stat": _Form(0, _stat),
    "lstat": _Form(0, _stat, follows=False),
    "newfstatat": _Form(1, _stat, flags=2),
    "statx": _Form(1, _statx, flags=1),
    "access": _Form(0, _access),
    "faccessat": _Form(1, _access),
    "faccessat2": _Form(1, _access, flags=2),
    "readlink": _Form(0, _readlink, follows=False),
    "readlinkat": _Form(1, _readlink, follows=False),
    "chdir": _Form(0),
    "statfs": _Form(0),
    "getxattr": _Form(0),
    "lgetxattr": _Form(0, follows=False),
    "listxattr": _Form(0),
    "llistxattr": _Form(0, follows=False),
    "creat": _Form(0, _change),
    "truncate": _Form(0, _change),
    "chmod": _Form(0, _change),
    "fchmodat": _Form(1, _change),
    "mkdir": _Form(0, _make, follows=False),
    "mkdirat": _Form(1, _make, follows=False),
    "rmdir": _Form(0, _change, follows=False),
    "unlink": _Form(0, _change, follows=False),
    "unlinkat": _Form(1, _change, follows=False),
}


def _given(tid: int, form: _Form, args: Sequence[int]) -> tuple[str, bytes]:
    """The link in /proc to the directory that the path starts from, and the path."""
    given = memory.read_string(tid, args[form.path], PATH_MAX)
    if given[:1] == b"/":
        return "", given
    fd = as_int(args[0]) if form.path else AT_FDCWD
    return f"{tid}/cwd" if fd == AT_FDCWD else f"{tid}/fd/{fd}", given


def named_by(call: Call) -> tuple[str, bytes]:
    """As `_given`. It is read once, for all the handlers."""
    if call.path is None:
        call.path = _given(call.tid, _FORMS[call.name], call.args)
    return call.path


def _finds_table_full(call: Call) -> bool:
    """do_sys_openat2 takes its number before it looks the path up, so EMFILE comes first."""
    return call.name in _OPENS and not procfs.has_unused_fd(call.tid)


def serve_from(call: Call, real: str) -> Answer:
    """Answer a call from a read-only file of ours."""
    if _finds_table_full(call):
        return -errno.EMFILE
    form = _FORMS[call.name]
    try:
        return form.serve(call, form, real)
    except OSError as error:
        return -(error.errno or errno.EIO)


def _serve(form: _Form, session: Session, call: Call) -> Answer:
    start, given = named_by(call)
    directory = procfs.link(start) if start else "/"
    starts_there = start and _MAY_LEAD_TO_THE_MACHINE(os.fsencode(directory))
    if not given or not (starts_there or _MAY_LEAD_TO_THE_MACHINE(given)):
        return PASS
    overlay, path = session.overlay, os.fsdecode(given)
    assert overlay
    try:
        if form.serve is _readlink and (link := _LINK_OF_A_PROCESS(path)):
            target = procfs.link(f"{link[1] if link[1].isdigit() else call.tid}/{link[2]}")
            shown = overlay.shown(target)
            return PASS if shown == target else _answer_readlink(call, form, shown)
        follow = form.follows and not form.flags_of(call) & form.no_follow
        if not (real := overlay.resolve(directory, path, follow=follow)):
            return PASS
    except OSError as error:
        return -errno.EMFILE if _finds_table_full(call) else -(error.errno or errno.EIO)
    if overlay.holds(real) and (answer := serve_from(call, real)) is not PASS:
        return answer
    return AtStop(partial(_call_again, call, form, real)) if call.tracee else PASS


def _call_again(call: Call, form: _Form, real: str, tracee: Tracee) -> int:
    args = list(call.args)
    args[form.path] = tracee.place_on_stack(os.fsencode(real) + b"\0")
    return tracee.inject(call.name, *args)


def _getcwd(session: Session, call: Call) -> Answer:
    real = procfs.link(f"{call.tid}/cwd")
    if not session.overlay or not session.overlay.holds(real):
        return PASS
    data = os.fsencode(session.overlay.shown(real)) + b"\0"
    if len(data) > call.args[1]:
        return -errno.ERANGE
    memory.write(call.tid, call.args[0], data, "the buffer")
    return len(data)


def names_a_fifo(tid: int, name: str, args: Sequence[int]) -> bool:
    start, given = _given(tid, _FORMS[name], args)
    directory = os.fsencode(procfs.link(start)) if start else b""
    return fuse_files.is_fifo(os.path.join(directory, given))


def traps(options: FilterOptions) -> list[Trap]:
    if not options.overlay:
        return []
    found = [Trap("getcwd", seccomp.ALWAYS, _getcwd)]
    for name, form in _FORMS.items():
        rule = seccomp.ALWAYS
        if form.serve in (_stat, _statx) and form.flags:  # libc's fstat is one of these
            flags = form.path + form.flags
            rule = seccomp.if_bits(flags, AT_EMPTY_PATH, 0)
        sleeps = Sleeps.ON_ITS_PATH if name in _OPENS else Sleeps.NEVER
        found.append(Trap(name, rule, partial(_serve, form), sleeps))
    return found

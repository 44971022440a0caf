"""Finishing the transfers that perffs has cut short.

A blocking write, or a receive with MSG_WAITALL, sleeps until all its bytes have moved. Only a
signal that the program takes ends it early. But a traced thread is also woken by our interrupts and
by signals that it ignores, such as SIGCHLD, and the call then returns the count so far. So the
thread is made to repeat the call, and on its way in that is changed into one for the next piece.
"""

import contextlib
import os
import signal
import socket
import stat
import struct
from dataclasses import dataclass

from perffs.abi.words import as_int, as_long
from perffs.host import memory, mounts, procfs, ptrace
from perffs.host.arch import HOST
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import LastCall, Tracee

# For each call, the one that moves a single piece, and which argument has its flags.
_PIECE_CALLS = {
    "write": ("write", None),
    "writev": ("write", None),
    "sendto": ("sendto", 3),
    "sendmsg": ("sendto", 2),
    "recvfrom": ("recvfrom", 3),
}
_IOVEC = struct.Struct("QQ")
_MSG_IOV_AT = 16
_MOST_VECTORS = 1024
_IGNORED_BY_DEFAULT = (signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH, signal.SIGCONT)
_STREAMS = (b"TCP", b"TCPv6", b"MPTCP", b"MPTCPv6", b"UNIX-STREAM")


@dataclass
class _Transfer:
    call: LastCall
    returns_to: int
    piece_call: str
    flags: int
    vectors: list[tuple[int, int]]
    done: int
    asked: int = 0  # by the piece that is under way

    def next_piece(self) -> tuple[int, int] | None:
        skipped = self.done
        for address, size in self.vectors:
            if skipped < size:
                return address + skipped, size - skipped
            skipped -= size
        return None


class ShortTransfers(Observer):
    def __init__(self) -> None:
        self._unfinished: dict[Tracee, _Transfer] = {}

    def at_signal(self, tracee: Tracee, number: int) -> None:
        if tracee in self._unfinished:
            if not _ignores(tracee.tid, number):
                self._give_up(tracee)
        elif (transfer := _cut_short(tracee)) and _ignores(tracee.tid, number):
            self._go_on(tracee, transfer)

    def at_interrupt(self, tracee: Tracee) -> None:
        if tracee.job_stopped:
            self._give_up(tracee)
        elif tracee not in self._unfinished and (transfer := _cut_short(tracee)):
            self._go_on(tracee, transfer)

    def _go_on(self, tracee: Tracee, transfer: _Transfer) -> None:
        self._unfinished[tracee] = transfer
        tracee.set_result(-ptrace.ERESTARTNOINTR)
        tracee.watch_calls(self)

    def _give_up(self, tracee: Tracee) -> None:
        """Between two pieces. The call returns what has moved so far, as on Linux."""
        if transfer := self._unfinished.get(tracee):
            tracee.return_from_call(transfer.returns_to, transfer.done)
            self.at_exit(tracee)

    def at_call_entry(self, tracee: Tracee, number: int, args: list[int]) -> None:
        if (transfer := self._unfinished.get(tracee)) and (piece := transfer.next_piece()):
            transfer.asked = piece[1]
            arguments = [transfer.call.args[0], *piece, transfer.flags, 0, 0]
            _set_call(tracee, HOST.calls[transfer.piece_call], arguments)

    def at_call_exit(self, tracee: Tracee) -> None:
        transfer = self._unfinished.get(tracee)
        if not transfer or not transfer.asked:
            return
        moved = as_long(tracee.registers()[HOST.call_result])
        whole, transfer.asked = moved == transfer.asked, 0
        transfer.done += max(0, moved)
        _set_call(tracee, transfer.call.number, transfer.call.args)
        if whole and transfer.next_piece():
            tracee.repeat_call(transfer.call.number)
        else:
            self._give_up(tracee)  # if we are the cause again, the next stop will tell

    def before_giving_way(self, tracee: Tracee) -> None:
        self._give_up(tracee)

    def at_exit(self, tracee: Tracee) -> None:
        self._unfinished.pop(tracee, None)
        tracee.call_watchers.discard(self)


def _set_call(tracee: Tracee, number: int, args: list[int]) -> None:
    assert HOST.call_number is not None  # or `last_call` would have had no result to show
    words = tracee.registers()
    words[HOST.call_number] = number
    for place, value in zip(HOST.call_arguments, args, strict=True):
        words[place] = value
    tracee.set_registers(words)


def _ignores(tid: int, number: int) -> bool:
    status, bit = procfs.status(tid), 1 << number - 1
    caught, ignored = (int(status.get(field, "0"), 16) & bit for field in ("SigCgt", "SigIgn"))
    return bool(ignored) or (not caught and number in _IGNORED_BY_DEFAULT)


def _cut_short(tracee: Tracee) -> _Transfer | None:
    """The call that the thread is leaving, if left alone it would have slept to move more."""
    call = tracee.last_call()
    if not call or call.result <= 0 or HOST.call_names.get(call.number) not in _PIECE_CALLS:
        return None
    name = HOST.call_names[call.number]
    piece_call, flags_at = _PIECE_CALLS[name]
    flags = call.args[flags_at] if flags_at else 0
    receives = name == "recvfrom"
    waits_for_all = not receives or (flags & socket.MSG_WAITALL and not flags & socket.MSG_PEEK)
    if not waits_for_all or flags & socket.MSG_DONTWAIT:
        return None
    vectors = _vectors(tracee.tid, name, call.args)
    if call.result >= sum(size for _, size in vectors):
        return None
    if not _is_a_blocking_stream(tracee.tid, as_int(call.args[0]), receives=receives):
        return None
    returns_to = tracee.registers()[HOST.program_counter]
    return _Transfer(call, returns_to, piece_call, flags, vectors, call.result)


def _vectors(tid: int, name: str, args: list[int]) -> list[tuple[int, int]]:
    address, count = args[1], args[2]
    if name == "sendmsg":
        header = memory.read_some(tid, address + _MSG_IOV_AT, _IOVEC.size)
        address, count = _IOVEC.unpack(header.ljust(_IOVEC.size, b"\0"))
    elif name != "writev":
        return [(address, count)]
    size = _IOVEC.size * min(count, _MOST_VECTORS)
    data = memory.read_some(tid, address, size)
    return list(_IOVEC.iter_unpack(data)) if len(data) == size else []


def _is_a_blocking_stream(tid: int, fd: int, *, receives: bool) -> bool:
    info, path = procfs.fd_info(tid, fd), f"/proc/{tid}/fd/{fd}"
    if not info or int(info["flags"], 8) & os.O_NONBLOCK:
        return False
    if any(one.id == info["mnt_id"] and one.type == mounts.FS_TYPE for one in procfs.mounts(tid)):
        return False  # and looking at the file would wait for ourselves
    with contextlib.suppress(OSError):
        if receives:  # a short datagram is whole
            return os.getxattr(path, "system.sockprotoname").rstrip(b"\0") in _STREAMS
        mode = os.stat(path).st_mode
        return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or stat.S_ISCHR(mode)
    return False

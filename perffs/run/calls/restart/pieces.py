"""Which calls sleep until all their bytes have moved, and how to ask for what is left of one."""

import contextlib
import os
import socket
import stat
import struct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from perffs.abi.words import as_int
from perffs.host import fuse_files, memory
from perffs.host.arch import HOST
from perffs.run.trap.tracee import LastCall

_IOVEC = struct.Struct("QQ")
_MSGHDR = struct.Struct("16xQQQ")  # msg_iov, msg_iovlen and msg_control
_MOST_VECTORS = 1024
_MAX_RW_COUNT = 0x7FFFF000  # no call moves more
_SPLICE_F_NONBLOCK = 2
_STREAMS = (b"TCP", b"TCPv6", b"MPTCP", b"MPTCPv6", b"UNIX-STREAM")

_Buffers = list[tuple[int, int]]  # addresses and sizes


class Piece(NamedTuple):
    call: str
    args: list[int]
    size: int


class Transfer(NamedTuple):
    fd: int  # on which it sleeps
    sleeps_on: Callable[[str], bool]  # whether it does on that file, given its path in /proc
    size: int
    piece_after: Callable[[int], Piece]  # so many bytes, which are fewer than `size`


def unfinished_transfer(tid: int, call: LastCall) -> Transfer | None:
    """None unless the call has returned a short count that only a signal can explain."""
    transfer = _transfer_of(tid, call) if call.result > 0 else None
    if not transfer or call.result >= min(transfer.size, _MAX_RW_COUNT):
        return None
    return transfer if _blocks(tid, transfer) else None


def _transfer_of(tid: int, call: LastCall) -> Transfer | None:
    args = call.args
    fd = as_int(args[0])
    match HOST.call_names.get(call.number):
        case "write":
            return _sending("write", fd, [(args[1], args[2])], 0)
        case "writev":
            return _sending("write", fd, _vectors(tid, args[1], args[2]), 0)
        case "sendto":
            return _sending("sendto", fd, [(args[1], args[2])], args[3])
        case "sendmsg":
            vectors, count, _ = _message(tid, args[1])
            return _sending("sendto", fd, _vectors(tid, vectors, count), args[2])
        case "recvfrom":
            return _receiving(fd, [(args[1], args[2])], args[3])
        case "recvmsg":
            vectors, count, control = _message(tid, args[1])
            # recvfrom would throw away the ancillary data that the rest may bring.
            return None if control else _receiving(fd, _vectors(tid, vectors, count), args[2])
        case "sendfile":
            return Transfer(fd, _is_socket, args[3], partial(_rest_of_sendfile, args))
        case "splice":
            return Transfer(as_int(args[2]), _is_socket, args[4], partial(_rest_of_splice, args))
    return None


# From and to memory


def _sending(call: str, fd: int, buffers: _Buffers, flags: int) -> Transfer | None:
    if flags & socket.MSG_DONTWAIT:
        return None
    return Transfer(fd, _is_stream, _size(buffers), partial(_next_buffer, call, fd, buffers, flags))


def _receiving(fd: int, buffers: _Buffers, flags: int) -> Transfer | None:
    if not flags & socket.MSG_WAITALL or flags & (socket.MSG_PEEK | socket.MSG_DONTWAIT):
        return None
    piece_after = partial(_next_buffer, "recvfrom", fd, buffers, flags)
    return Transfer(fd, _is_stream_socket, _size(buffers), piece_after)


def _size(buffers: _Buffers) -> int:
    return sum(size for _, size in buffers)


def _next_buffer(call: str, fd: int, buffers: _Buffers, flags: int, done: int) -> Piece:
    for address, size in buffers:
        if done < size:
            return Piece(call, [fd, address + done, size - done, flags, 0, 0], size - done)
        done -= size
    raise ValueError("nothing is left of the transfer")


def _message(tid: int, address: int) -> tuple[int, ...]:
    return _MSGHDR.unpack(memory.read_some(tid, address, _MSGHDR.size).ljust(_MSGHDR.size, b"\0"))


def _vectors(tid: int, address: int, count: int) -> _Buffers:
    size = _IOVEC.size * min(count, _MOST_VECTORS)
    data = memory.read_some(tid, address, size)
    return list(_IOVEC.iter_unpack(data)) if len(data) == size else []


# From file to file. The host has already moved the offsets on.


def _rest_of_sendfile(args: list[int], done: int) -> Piece:
    left = args[3] - done
    return Piece("sendfile", [*args[:3], left, 0, 0], left)


def _rest_of_splice(args: list[int], done: int) -> Piece:
    """Once it has moved something, a splice waits for the socket but not for the pipe."""
    left = args[4] - done
    return Piece("splice", [*args[:4], left, args[5] | _SPLICE_F_NONBLOCK], left)


# The files


def _blocks(tid: int, transfer: Transfer) -> bool:
    if not fuse_files.may_block(tid, transfer.fd):
        return False
    with contextlib.suppress(OSError):
        return transfer.sleeps_on(f"/proc/{tid}/fd/{transfer.fd}")
    return False


def _is_stream(path: str) -> bool:
    mode = os.stat(path).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or stat.S_ISCHR(mode)


def _is_socket(path: str) -> bool:
    return stat.S_ISSOCK(os.stat(path).st_mode)


def _is_stream_socket(path: str) -> bool:
    """A short datagram is whole."""
    return os.getxattr(path, "system.sockprotoname").rstrip(b"\0") in _STREAMS

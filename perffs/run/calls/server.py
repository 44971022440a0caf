"""Serving the calls of one program and of all that it starts."""

import errno
import fcntl
import math
import os
import select
import time
from collections.abc import Callable

import trio

from perffs.errors import PerfError
from perffs.host import syscalls
from perffs.host.arch import HOST
from perffs.machine.daemon import Daemon
from perffs.run.calls.log import CallLog
from perffs.run.calls.table import handlers_for
from perffs.run.calls.trap import FilterOptions
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.table import EventTable
from perffs.run.session import Session
from perffs.run.threads.registry import ThreadRegistry
from perffs.run.threads.thread import Family
from perffs.run.trap.listener import PASS, Answer, Call, Listener
from perffs.run.trap.tracer import Tracer

_SERVED_LOW = {HOST.calls.get(name) for name in ("read", "readv", "write", "writev", "fcntl")}
_TURN_SECONDS = 0.005  # how long calls are served before the daemon's other work is let in
_BURST_SECONDS = 0.0005  # calls this close together are likely to have more behind them
_LINGER_MS = 1


class CallServer:
    def __init__(
        self,
        daemon: Daemon,
        threads: ThreadRegistry,
        tracer: Tracer,
        family: Family,
        listener: Listener,
        first_fd: int,
        trace: CallLog | None,
    ) -> None:
        self._daemon = daemon
        self._threads = threads
        self._listener = listener
        self._trace = trace
        self._handlers = handlers_for(FilterOptions(first_fd))
        self._pipes = select.epoll()
        # The daemon's loop waits on the first of these; during a burst, the second is quicker.
        self._epoll, self._poller = select.epoll(), select.poll()
        for fd in (listener.fd, self._pipes.fileno()):
            self._epoll.register(fd, select.EPOLLIN)
            self._poller.register(fd, select.POLLIN)
        listener.share_a_cpu()
        self.table = EventTable(threads, self._pipes, first_fd, self._closing)
        self._session = Session(daemon, threads, tracer, family, self.table)
        self._last_call = -math.inf
        family.is_event, family.serve_low = self.table.find, self._serve_low

    def close(self) -> None:
        self.table.close_all()
        self._listener.close()
        self._epoll.close()
        self._pipes.close()

    async def serve(self, after_turn: Callable[[], None]) -> None:
        while True:
            await trio.lowlevel.wait_readable(self._epoll.fileno())
            try:
                self._turn()
            except Exception as error:
                self._daemon.crashed(error)
            after_turn()

    def _turn(self) -> None:
        """A burst of calls is served without going round the daemon's loop for each."""
        listener, tracer = self._listener, self._session.tracer
        patience, ends = 0, time.monotonic() + _TURN_SECONDS
        while ready := self._poller.poll(patience):
            fd, calls = ready[-1]
            # Closes come first, so that an open that follows one finds its counter free.
            if fd != listener.fd or len(ready) > 1:
                self._notice_closes()
            elif calls & select.POLLHUP:
                self._epoll.unregister(listener.fd)
                self._poller.unregister(listener.fd)
            elif call := listener.receive():
                call.answer(self._serve(call))
                if thread := self._session.threads.by_tid.get(call.tid):
                    thread.waits += 1
            now = time.monotonic()
            patience = _LINGER_MS if now - self._last_call < _BURST_SECONDS else 0
            self._last_call = now
            if now > ends or tracer.due:
                return

    def _notice_closes(self) -> None:
        self._daemon.set_time()
        for writer, _ in self._pipes.poll(0):
            self.table.reader_gone(writer)

    def _serve_low(self, tid: int, number: int, args: list[int]) -> int | None:
        """A call that ptrace caught. It can be answered, but not given a descriptor."""
        if number not in _SERVED_LOW or not 0 <= syscalls.signed(args[0]) < self.table.first_fd:
            return None
        call = Call(self._listener, 0, tid, number, *args)
        if call.name == "fcntl" and call.integer(1) in (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC):
            return None
        return result if isinstance(result := self._serve(call), int) else None

    def _serve(self, call: Call) -> Answer:
        refusal = None
        try:
            if call.tid in self.table.displaced and call.id:
                self.table.restore_after_mmap(call)
            result: Answer = PASS
            for handler in self._handlers[call.name]:
                if (result := handler(self._session, call)) is not PASS:
                    break
        except Exception as error:
            refusal = self._refusal(call, error)
            result = -refusal.code
        # The trace comes first, so that it is complete when the program sees the result.
        if self._trace and call.details is not None:
            self._trace.call(call, result, refusal)
        return result

    def _refusal(self, call: Call, error: Exception) -> PerfError:
        if isinstance(error, OSError) and error.errno and not isinstance(error, PerfError):
            code, reason = error.errno, f"the host told perffs: {os.strerror(error.errno)}"
            if code == errno.EMFILE:
                code, reason = errno.ENFILE, "perffs has no descriptor left; raise ulimit -Hn"
            error = PerfError(code, reason)
        if not isinstance(error, PerfError):
            return self._daemon.crashed(error)
        if call.details is not None:
            files, name = self._daemon.system.files, call.details.get("event")
            files.refused(files.resolve(f"events/{name}") if name else files.root, error)
        return error

    def _closing(self, descriptor: Descriptor) -> None:
        if self._trace:
            self._trace.write({"call": "close", "event": descriptor.slot.name, "result": 0})

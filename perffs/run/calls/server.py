"""Serving the calls of one program and of all that it starts."""

import errno
import os
import select

from perffs.errors import PerfError
from perffs.run.calls.table import handlers_for
from perffs.run.calls.trap import FilterOptions
from perffs.run.session import Session
from perffs.run.trap.listener import PASS, Answer, Call, Listener


class CallServer:
    def __init__(self, session: Session, listener: Listener, options: FilterOptions) -> None:
        self._session = session
        self._daemon = session.daemon
        self._listener = listener
        self._handlers = handlers_for(options)
        self._log = session.log

    def serve_next(self, poll_bits: int) -> None:
        if poll_bits & select.POLLHUP:  # no process is left
            self._session.dispatcher.remove(self._listener.fd)
        elif call := self._listener.receive():
            call.answer(self._serve(call))
            if thread := self._session.threads.by_tid.get(call.tid):
                thread.waits += 1

    def _serve(self, call: Call) -> Answer:
        refusal = None
        try:
            if call.tid in self._session.swaps.in_mmap:
                self._session.swaps.after_mmap(call)
            result: Answer = PASS
            for handler in self._handlers[call.name]:
                if (result := handler(self._session, call)) is not PASS:
                    break
        except Exception as error:
            refusal = self._refusal(call, error)
            result = -refusal.code
        # The log comes first, so that it is complete when the program sees the result.
        if self._log and call.details is not None:
            self._log.call(call, result, refusal)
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

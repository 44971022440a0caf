"""Serving the calls of one program and of all that it starts."""

import errno
import os
import select
from collections.abc import Callable
from functools import partial

from perffs.errors import PerfError
from perffs.host import fd_limit, memory
from perffs.run.calls.events.polling import RecentReads, serve_repeats
from perffs.run.calls.table import handlers_for
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, AtStop, Call, Listener


class CallServer:
    def __init__(self, session: Session, listener: Listener) -> None:
        self._session = session
        self._daemon = session.daemon
        self._listener = listener
        self._handlers = handlers_for(session.options)
        self._tracees = session.tracer.tracees
        # Otherwise a signal can make a caller miss its answer, and make the call a second time.
        self._answers_arrive = seccomp.can_wait_killably()
        self._log = session.log
        self._recent_reads = RecentReads()

    def serve_next(self, poll_bits: int) -> None:
        if poll_bits & select.POLLHUP:  # no process is left
            self._session.dispatcher.remove(self._listener.fd)
        elif notification := self._listener.receive():
            call = Call(self._listener, notification)
            self._serve(call)
            if not self._recent_reads.note(call) or not self._may_serve_repeats():
                return
            if other := serve_repeats(self._session, self._listener, call.tid):
                self._serve(other)
                self._recent_reads.note(other)

    def _may_serve_repeats(self) -> bool:
        """Whether it is worth waiting for more reads, and they can take the short cut."""
        return not self._log and self._answers_arrive and self._session.dispatcher.in_a_burst

    def _serve(self, call: Call) -> None:
        call.tracee = self._tracees.get(call.tid)
        if thread := self._session.threads.by_tid.get(call.tid):
            thread.meter.note_call()
        refusal = None
        try:
            result = self._ask_handlers(call)
            if self._session.threads.counterparts:
                self._session.threads.follow_with_taps()
        except ProcessLookupError:
            call.answer(-errno.ESRCH)  # most likely it was interrupted or killed, and will not hear
            return
        except Exception as error:
            if isinstance(error, memory.OutOfReach):
                if call.details is None:  # it is not about an event, so the host can answer
                    call.answer(PASS)
                    return
                self._session.family.warn(error.reason)
            refusal = self._refusal(call, error)
            result = -refusal.code
        if thread:
            thread.meter.note_served()  # when we took the call, it may still have been on its CPU
        if isinstance(result, AtStop):
            self._answer_at_stop(call, partial(self._finish, call, result))
            return
        # The log comes first, so that it is complete when the program sees the result.
        if self._log and call.details is not None:
            self._log.call(call, result, refusal)
        if not self._answers_arrive and call.tracee and call.details and isinstance(result, int):
            self._answer_at_stop(
                call, partial(call.tracee.return_from_call, call.returns_to, result)
            )
        else:
            call.answer(result)

    def _ask_handlers(self, call: Call) -> Answer:
        if call.tid in self._session.swaps.in_mmap:
            self._session.swaps.after_mmap(call)
        for handler in self._handlers[call.name]:
            if (result := handler(self._session, call)) is not PASS:
                return result
        return PASS

    def _answer_at_stop(self, call: Call, write_result: Callable[[], None]) -> None:
        """The caller stops as the call returns, whether or not a signal cuts its wait short."""
        assert call.tracee is not None
        call.tracee.when_stopped(write_result)
        call.answer(-errno.ENOSYS)  # which it never sees

    def _finish(self, call: Call, answer: AtStop) -> None:
        assert call.tracee is not None
        refusal = None
        try:
            result = answer.finish(call.tracee)
        except ProcessLookupError:
            raise
        except OSError as error:
            refusal = PerfError(error.errno or errno.EIO, f"the host refused: {error.strerror}")
            result = -refusal.code
        if self._log and call.details is not None:
            self._log.call(call, result if answer.logged else PASS, refusal)
        call.tracee.return_from_call(call.returns_to, result)

    def _refusal(self, call: Call, error: Exception) -> PerfError:
        if isinstance(error, OSError) and error.errno and not isinstance(error, PerfError):
            code, reason = error.errno, f"the host told perffs: {os.strerror(error.errno)}"
            if code == errno.EMFILE:
                code, reason = errno.ENFILE, fd_limit.SHORTAGE
            error = PerfError(code, reason)
        if not isinstance(error, PerfError):
            return self._daemon.crashed(error)
        if call.details is not None:
            if recorder := self._session.program.recorder:
                recorder.refused(error)
            files, name = self._daemon.system.files, call.details.get("event")
            files.refused(files.resolve(f"events/{name}") if name else files.root, error)
        return error

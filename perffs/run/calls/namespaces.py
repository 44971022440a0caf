"""unshare and setns, which a task's listeners hear of."""

from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.session import Session
from perffs.run.threads.thread import namespaces_of
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call


def _change_namespaces(session: Session, call: Call) -> Answer:
    thread, tracee = session.threads.by_tid.get(call.tid), call.tracee
    if not thread or not tracee:
        return PASS

    def afterwards() -> None:
        """Linux calls perf_event_namespaces after each success, whatever it has changed."""
        made = tracee.last_call()
        session.daemon.set_time()
        thread.credit()
        if made is None:
            thread.read_namespaces()
        elif made.result == 0:
            session.world.set_namespaces(thread.task, namespaces_of(call.tid))

    tracee.after_call(afterwards)
    return PASS


def traps(options: FilterOptions) -> list[Trap]:
    return [Trap(name, seccomp.ALWAYS, _change_namespaces) for name in ("unshare", "setns")]

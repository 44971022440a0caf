"""The calls of the instruction engine, and stopping its threads before their events change."""

import errno

from perffs.abi import constants as c
from perffs.errors import PerfError
from perffs.host import syscalls
from perffs.host.arch import HOST
from perffs.kernel import EventFile
from perffs.run.calls.trap import FilterOptions, Trap
from perffs.run.engine import protocol
from perffs.run.engine.executor import Executor, runner_of
from perffs.run.engine.runner import EngineRunner
from perffs.run.session import Session
from perffs.run.trap import seccomp
from perffs.run.trap.listener import PASS, Answer, Call

_CODES = frozenset(protocol.Call)
_SWITCHES = (syscalls.PR_TASK_PERF_EVENTS_DISABLE, syscalls.PR_TASK_PERF_EVENTS_ENABLE)


def _hello(session: Session, call: Call, runner: EngineRunner | None) -> int:
    if call.args[2] != protocol.VERSION:
        reason = f"the engine speaks version {call.args[2]}, and the daemon {protocol.VERSION}"
        session.family.warn(reason)
        raise PerfError(errno.EPROTO, reason)
    if not runner or runner.slot:  # a debugger kept us from seeing it start
        thread = session.caller(call)
        runner = session.family.observer(Executor).take_over(thread, thread.task.comm)
    slot = runner.hello()
    try:
        return call.install_lowest(slot.fd, close_on_exec=True)
    finally:
        slot.handed_over()


def _engine_call(session: Session, call: Call) -> Answer:
    code, argument = call.args[1:3]
    if call.integer(0) != -1 or code not in _CODES:
        return PASS
    session.daemon.set_time()
    executor = session.family.observer(Executor)
    runner = runner_of(session.threads.by_tid.get(call.tid))
    if code == protocol.Call.PROGRAM:
        return call.install_lowest(executor.engine_fd, close_on_exec=True)
    if code == protocol.Call.HELLO:
        return _hello(session, call, runner)
    if not runner or not runner.slot:
        return PASS
    if code == protocol.Call.SYNC:
        return int(runner.sync())
    if code == protocol.Call.RDPMC:
        value = session.rdpmc(runner.thread, argument)
        return -errno.EFAULT if value is None else value
    if code == protocol.Call.UNDECODED:
        executor.undecoded(runner, argument)
    else:
        executor.gave_up(runner)
    return 0


def _hold(session: Session, tids: list[int]) -> None:
    for tid in tids:
        if runner := runner_of(session.threads.by_tid.get(tid)):
            runner.hold()


def _on_cpu(session: Session, cpu: int) -> list[int]:
    return [tid for tid, thread in session.threads.by_tid.items() if thread.task.cpu.index == cpu]


def _counted_by(session: Session, file: EventFile) -> list[int]:
    return [task.tid for task in file.counted_tasks()] or _on_cpu(session, file.cpu)


def _before_change(session: Session, call: Call, at: int = 0) -> Answer:
    if descriptor := session.table.find(call.tid, call.integer(at)):
        _hold(session, _counted_by(session, descriptor.file))
    return PASS


def _before_mmap(session: Session, call: Call) -> Answer:
    return _before_change(session, call, 4) if call.integer(4) >= session.first_fd else PASS


def _before_open(session: Session, call: Call) -> Answer:
    pid, cpu = call.integer(1), call.integer(2)
    of_cpu = pid == -1 or call.args[4] & c.FLAG_PID_CGROUP
    tid = 0 if of_cpu else session.pids.global_id(call.tid, pid) or call.tid
    _hold(session, _on_cpu(session, cpu) if of_cpu else [tid])
    return PASS


def _before_prctl(session: Session, call: Call) -> Answer:
    if call.integer(0) in _SWITCHES and (thread := session.threads.by_tid.get(call.tid)):
        for file in session.kernel.files_owned_by(thread.task):
            _hold(session, _counted_by(session, file))
    return PASS


def traps(options: FilterOptions) -> list[Trap]:
    """Those with no rule of their own see what other modules trap."""
    opening = HOST.spare_call if options.detour else "perf_event_open"
    return [
        Trap("ioctl", seccomp.if_among(1, *_CODES), _engine_call),
        Trap("ioctl", [], _before_change),
        Trap("fcntl", [], _before_change),
        Trap("mmap", [], _before_mmap),
        Trap(opening, [], _before_open),
        Trap("prctl", [], _before_prctl),
    ]

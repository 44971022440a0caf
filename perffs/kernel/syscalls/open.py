"""perf_event_open. `check_open` reads from top to bottom in the order of Linux's errnos.

Tools probe the kernel by trying attrs, and act on which errno comes first, so the order is part
of the interface. The checks that need only the attr are in `attr`.
"""

import errno
from collections.abc import Iterable
from typing import NamedTuple

from perffs import limits
from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.readformat import read_size
from perffs.abi.records import layout_of
from perffs.abi.releases import Release
from perffs.errors import PerfError, no_unused_fd
from perffs.kernel.caller import (
    Caller,
    Capability,
    NotFound,
    check_may_inspect,
    event_of_fd,
    perfmon_capable,
    task_of_pid,
)
from perffs.kernel.core import Core
from perffs.kernel.event import EXIT, Event
from perffs.kernel.hosted import BpfOutput, needs_host
from perffs.kernel.naming import perf_name
from perffs.kernel.pmu import Pmu
from perffs.kernel.syscalls.attr import check_attr, denied, fetch_attr, paranoia
from perffs.kernel.syscalls.mmap import clock_of
from perffs.world.task import Task

_MAX_GROUP_READ = 16 * 1024
_OF_THE_HOST = {
    c.TYPE_TRACEPOINT: "tracepoints are not simulated without --tracepoints",
    c.TYPE_BREAKPOINT: "breakpoints are not simulated",
}
_GENERIC_TYPES = (c.TYPE_HARDWARE, c.TYPE_HW_CACHE)
_NMI_SAFE_CLOCKS = (c.CLOCK_IDS["monotonic"], c.CLOCK_IDS["monotonic_raw"])


class Target(NamedTuple):
    """What an event measures: a task, a CPU, or a task on a CPU."""

    cpu: int
    task: Task | None = None


def _invalid(reason: str, rule: str = "perf_event_open") -> PerfError:
    return PerfError(errno.EINVAL, reason, rule=rule)


def check_open(
    core: Core, caller: Caller, attr_address: int, pid: int, cpu: int, group_fd: int, flags: int
) -> Event:
    """An event that has passed every check, and is in no context yet."""
    machine = core.world.machine
    if not machine.perf_event:
        raise PerfError(errno.ENOSYS, f"{machine.name} has no perf_event_open")
    if flags & ~(known := core.release.known_bits("flags")):
        reason = f"flags {flags:#x} has a bit outside {known:#x} in Linux {core.release.name}"
        raise _invalid(reason)
    attr = fetch_attr(core, caller, attr_address)
    check_attr(core, caller, attr)
    _check_attr_is_allowed(core, caller, attr)

    is_cgroup = bool(flags & c.FLAG_PID_CGROUP)
    if is_cgroup and -1 in (pid, cpu):
        raise _invalid("a cgroup event needs a cpu, and a descriptor as its pid")
    if not caller.has_unused_fd():
        raise no_unused_fd()
    group_event = None if group_fd == -1 else event_of_fd(caller, group_fd, "group_fd")
    leader = None if flags & c.FLAG_FD_NO_GROUP else group_event
    must_be_alive = group_event if core.release.has("open.exited_group_fd") else leader
    if must_be_alive and must_be_alive.state is EXIT and core.release.has("open.exited_leader"):
        reason = f"the task of the leader, {must_be_alive}, has exited"
        raise PerfError(errno.ENODEV, reason, rule="perf_event_open")
    task = None if pid == -1 or is_cgroup else task_of_pid(core.world, caller, pid)
    if task and leader and leader.attr.inherit != attr.inherit:
        raise _invalid(f"inherit must be the same as for the leader, {leader}")

    try:
        event = _event_alloc(core, attr, Target(cpu, task), leader, is_cgroup=is_cgroup)
    except BpfOutput as wanted:
        if caller.host:  # which will open it, so this is the last chance to judge its target
            _check_host_can_serve(caller, wanted.event)
            _check_target_is_allowed(core, caller, wanted.event)
        raise
    _check_pmu_is_allowed(core, caller, event)
    if event.pmu.hosted:
        _check_host_can_serve(caller, event)
    if is_cgroup:
        _cgroup_connect(event, caller, pid)
    _check_max_stack(core, attr)
    if attr.sample_period and not event.pmu.interrupts:
        reason = f"{event.pmu.name} has no interrupt, so it cannot sample"
        raise PerfError(errno.EOPNOTSUPP, reason, rule="perf_event_open")
    _check_clock(event)
    _check_target_is_allowed(core, caller, event)
    if leader:
        _check_member(event, leader)
    if attr.aux_sample_size and not (leader and leader.pmu.aux and leader.pmu.aux.can_sample):
        raise _invalid("aux_sample_size needs a group that intel_pt leads", "perf_get_aux_event")
    if attr.sigtrap and not (task and task.real and caller.out_of_turn):
        reason = "sigtrap is not simulated, except for a real task in a program's own call"
        raise PerfError(errno.EINVAL, reason)
    limits.check(core.stats.events + 1, limits.EVENTS, "events", errno.EMFILE)
    event.waitq.hangs_up = core.release.has("poll.hangup_on_exit")
    event.clock_offset = core.clock_offsets.get(clock_of(attr), 0)
    if group_event and flags & c.FLAG_FD_OUTPUT:
        core.rings.set_output(event, group_event)
    return event


# Permissions


def _check_attr_is_allowed(core: Core, caller: Caller, attr: Attr) -> None:
    paranoid = paranoia(core, caller)
    # Debian's and Ubuntu's own level, for which CAP_PERFMON is not enough.
    if core.sysctls.perf_event_paranoid >= 3 and not caller.capable(Capability.SYS_ADMIN):
        raise denied(core, "open any event", "lower it to 2", "perf_paranoid_any")
    if paranoid >= 2 and not attr.exclude_kernel:
        remedy = "set exclude_kernel, or lower it to 1"
        raise denied(core, "measure the kernel", remedy, "perf_allow_kernel")
    if paranoid >= 2 and core.release.has("permission.kernel_callchains"):
        if attr.sample_type & c.SAMPLE_CALLCHAIN and not attr.exclude_callchain_kernel:
            remedy = "set exclude_callchain_kernel, or lower it to 1"
            raise denied(core, "sample the kernel's callchains", remedy, "perf_allow_kernel")
        if attr.text_poke:
            raise denied(core, "set text_poke", "lower it to 1", "perf_allow_kernel")
    if attr.namespaces and not perfmon_capable(caller, core.release):
        reason = "the namespaces bit needs CAP_PERFMON"
        raise PerfError(errno.EACCES, reason, rule="perf_event_open")
    check_period(core, attr, attr.sample_period)
    if paranoid >= 2 and attr.sample_type & c.SAMPLE_PHYS_ADDR:
        raise denied(core, "sample physical addresses", "lower it to 1", "perf_allow_kernel")


def _check_pmu_is_allowed(core: Core, caller: Caller, event: Event) -> None:
    """What Linux's drivers ask of perf_event_paranoid, in their event_init."""
    pmu = event.pmu
    if (cause := pmu.sees_other_tasks(event)) and paranoia(core, caller) >= 1:
        what = f"count for a whole core, as {cause} does"
        raise denied(core, what, "lower it to 0", "perf_allow_cpu")
    if (term := pmu.sees_the_kernel(event)) and paranoia(core, caller) >= 2:
        raise denied(core, f"set {term}", "lower it to 1", "perf_allow_kernel")
    samples_raw = event.attr.sample_type & c.SAMPLE_RAW
    if pmu.traces_scheduler and samples_raw and paranoia(core, caller) >= 0:
        what = "sample a tracepoint's raw data"
        raise denied(core, what, "lower it to -1", "perf_allow_tracepoint", errno.EPERM)


def check_period(core: Core, attr: Attr, value: int, rule: str = "perf_event_open") -> None:
    """PERF_EVENT_IOC_PERIOD has the same two rules."""
    ceiling = core.sysctls.perf_event_max_sample_rate
    if attr.freq and value > ceiling:
        reason = f"a frequency of {value} is above perf_event_max_sample_rate, {ceiling}"
        raise _invalid(reason, rule)
    if value >> 63:
        raise _invalid("a sample period must not have bit 63 set", rule)


def _check_target_is_allowed(core: Core, caller: Caller, event: Event) -> None:
    """perf_check_permission and find_get_context."""
    if event.task:
        check_may_inspect(caller, event.task, core.release, signals=bool(event.attr.sigtrap))
        core.world.live_task(event.task.tid)
    elif paranoia(core, caller) >= 1:
        remedy = "give a pid, or lower it to 0"
        raise denied(core, "open CPU-wide events", remedy, "perf_allow_cpu")
    elif not core.world.cpus[event.cpu].online:
        raise PerfError(errno.ENODEV, f"CPU {event.cpu} is offline", rule="perf_event_open")


# The event and its PMU


def _check_host_can_serve(caller: Caller, event: Event) -> None:
    """To the host, the id of a simulated task is that of some other process."""
    if not caller.host or (event.task and not event.task.real):
        reason = f"{event.source} is the host's, so it serves only a real program's own tasks"
        raise PerfError(errno.ENOENT, reason)


def _event_alloc(
    core: Core, attr: Attr, target: Target, leader: Event | None, *, is_cgroup: bool
) -> Event:
    """perf_event_alloc, as far as it concerns the PMU."""
    rule = "perf_event_alloc"
    if target.cpu != -1:
        core.world.cpu(target.cpu)  # refuses one that the machine lacks
    elif not target.task:
        raise _invalid("pid and cpu are both -1; give pid=, cpu= or both", rule)
    if attr.sigtrap and not target.task:
        raise _invalid("sigtrap needs a task to send its signal to", rule)
    if attr.inherit:
        _check_inherited_reads(core.release, attr)
    if leader:
        core.time.catch_up_event(leader)  # a driver looks at the states of the group's members
    event = _init_event_under_faults(core, attr, target, leader)
    if not event.pmu.task_context and (target.task or is_cgroup):
        reason = f"{event.pmu.name} counts for the machine, not for a task or a cgroup"
        raise _invalid(reason, rule)
    if attr.aux_output:
        reason = f"{event.pmu.name} cannot put its samples in an AUX area; that is not simulated"
        raise PerfError(errno.EOPNOTSUPP, reason, rule=rule)
    return event


def _init_event_under_faults(core: Core, attr: Attr, target: Target, leader: Event | None) -> Event:
    """A rule's conditions see the attr as it was asked for, since a driver may rewrite it."""
    if not core.faults.rules:
        return init_event(core, attr, target, leader)
    asked = attr.copy()
    try:
        event = init_event(core, attr, target, leader)
    except PerfError:
        offered = _pmus_in_release(core, attr)
        names = (pmu.name for pmu in offered if target.cpu == -1 or pmu.covers(target.cpu))
        core.faults.check_refused_open(next(names, None), asked)
        raise
    core.faults.check("open", event.pmu.name, asked)
    return event


def _check_inherited_reads(release: Release, attr: Attr) -> None:
    rule, cannot = "perf_event_alloc", f"in Linux {release.name}, an inherited event cannot"
    if attr.read_format & c.FORMAT_GROUP and not release.has("open.inherit_with_group_format"):
        raise _invalid(f"{cannot} have the read_format bit group", rule)
    if attr.sample_type & c.SAMPLE_READ:
        if not release.has("open.inherit_with_sample_read"):
            raise _invalid(f"{cannot} sample read", rule)
        if not attr.sample_type & c.SAMPLE_TID:
            raise _invalid("an inherited event that samples read must also sample tid", rule)


def _cgroup_connect(event: Event, caller: Caller, fd: int) -> None:
    """An event with no cgroup skips this, so a plain sibling may join a cgroup's group."""
    rule = "perf_cgroup_connect"
    try:
        event.cgroup = caller.cgroup_of(fd)
    except NotFound as missing:
        raise PerfError(errno.EBADF, str(missing), rule=rule) from None
    if event.cgroup is None:
        reason = f"the hierarchy of descriptor {fd} does not have the perf_event controller"
        raise PerfError(errno.ENOENT, reason, rule=rule)
    if event.cgroup != event.leader.cgroup:
        raise _invalid(f"the cgroup must be the same as for the leader, {event.leader}", rule)


def _check_max_stack(core: Core, attr: Attr) -> None:
    most = core.sysctls.perf_event_max_stack
    if attr.sample_type & c.SAMPLE_CALLCHAIN and attr.sample_max_stack > most:
        reason = f"sample_max_stack is above perf_event_max_stack, {most}"
        raise PerfError(errno.EOVERFLOW, reason, rule="get_callchain_buffers")


def _extended_type(attr: Attr) -> int:
    """The PMU that the upper half of a generic config names, or 0."""
    return attr.config >> c.PMU_TYPE_SHIFT if attr.type in _GENERIC_TYPES else 0


def pmus_for(pmus: Iterable[Pmu], attr: Attr) -> list[Pmu]:
    """The PMUs that perf_init_event offers an event to, in order."""
    pmus = list(pmus)
    named = _extended_type(attr)
    if named and any(pmu.type == named for pmu in pmus):  # a type that nobody has is ignored
        return [pmu for pmu in pmus if pmu.type == named and pmu.extended_type]
    generic = attr.type in _GENERIC_TYPES
    of_its_type = [pmu for pmu in pmus if pmu.type == attr.type and not (generic and pmu.core)]
    if generic or (attr.type == c.TYPE_RAW and not of_its_type):
        # The core PMU that has the raw type is asked first.
        cores = sorted((pmu for pmu in pmus if pmu.core), key=lambda pmu: pmu.type != c.TYPE_RAW)
        return cores + of_its_type
    return of_its_type


def _pmus_in_release(core: Core, attr: Attr) -> list[Pmu]:
    """An older release may not look for the PMU that a generic config names."""
    pmus, release = core.pmus.values(), core.release
    if _extended_type(attr) and not release.has("open.extended_type"):
        # The upper half is then part of the event's number, which is for the driver to judge.
        return pmus_for(pmus, attr.copy(config=attr.config & c.HW_EVENT_MASK))
    if _extended_type(attr) == c.TYPE_SOFTWARE and not release.has("open.software_in_idr"):
        attr.config &= c.HW_EVENT_MASK  # to perf_init_event, it was a type that no PMU has
    return pmus_for(pmus, attr)


def init_event(core: Core, attr: Attr, target: Target, leader: Event | None = None) -> Event:
    """perf_init_event: the first PMU that does not answer ENOENT has the last word."""
    if attr.type in _OF_THE_HOST and not pmus_for(core.pmus.values(), attr):
        raise needs_host(errno.ENOENT, _OF_THE_HOST[attr.type])
    layout = layout_of(attr, core.byte_order)
    refusals, offered_as = [], attr.type
    for pmu in _pmus_in_release(core, attr):
        event: Event = Event(attr, pmu, layout, target.cpu, target.task, leader)
        try:
            pmu.event_init(event)
        except PerfError as error:
            if error.code != errno.ENOENT or error.option:
                raise
            if attr.type != offered_as:  # the driver has forwarded it to another PMU
                return init_event(core, attr, target, leader)
            refusals.append(error.reason)
        else:
            _check_extended_regs(core, event)
            event.perf_name = perf_name(attr, pmu, event.source)
            return event
    if refusals:
        reason = "; ".join(refusals)
    elif named := _extended_type(attr):
        reason = f"no core PMU takes the extended type {named}"
    else:
        reason = f"no PMU has type {attr.type}"
    raise PerfError(errno.ENOENT, reason, rule="perf_init_event")


def _check_extended_regs(core: Core, event: Event) -> None:
    asked = event.attr.sample_regs_user | event.attr.sample_regs_intr
    if asked & core.world.machine.architecture.extended_registers and not event.pmu.extended_regs:
        reason = f"{event.pmu.name} cannot sample extended registers, such as XMM"
        raise PerfError(errno.EOPNOTSUPP, reason, rule="perf_try_init_event")


def _check_clock(event: Event) -> None:
    attr, rule = event.attr, "perf_event_set_clock"
    if not attr.use_clockid:
        return
    if attr.clockid not in c.CLOCK_IDS.values():
        raise _invalid(f"clockid {attr.clockid} is not a clock that perf can use", rule)
    if attr.clockid not in _NMI_SAFE_CLOCKS and not event.pmu.no_nmi:
        reason = f"an event of {event.pmu.name} can use only the monotonic and monotonic_raw clocks"
        raise _invalid(reason, rule)


# Its group


def _check_member(event: Event, leader: Event) -> None:
    if not leader.is_leader:
        raise _invalid(f"{leader} is itself a sibling; its leader is {leader.leader}")
    for what, same in (
        ("clock", clock_of(event.attr) == clock_of(leader.attr)),
        ("cpu", event.cpu == leader.cpu),
        ("task", event.task is leader.task),
    ):
        if not same:
            raise _invalid(f"the {what} must be the same as for the leader, {leader}")
    if leader.detached:
        cause = "an exec removed it" if leader.state is EXIT else "its CPU went offline"
        reason = f"the leader, {leader}, stopped for good when {cause}"
        raise PerfError(errno.EINVAL, f"{reason}; a sibling that never runs is not simulated")
    if event.attr.pinned or event.attr.exclusive:
        raise _invalid("pinned and exclusive apply to whole groups; set them on the leader")
    group_pmu = leader.pmu_ctx.pmu
    if not event.pmu.software and not group_pmu.software and group_pmu is not event.pmu:
        names = f"{group_pmu.name} and {event.pmu.name}"
        raise _invalid(f"a group cannot span two hardware PMUs, {names}")
    members = [event, *leader.group()]
    formats = {member.attr.read_format for member in members}
    if any(read_size(read_format, len(members)) > _MAX_GROUP_READ for read_format in formats):
        reason = f"a read of {len(members)} members would be past 16 KiB"
        raise PerfError(errno.E2BIG, reason, rule="perf_event_validate_size")

"""The checks of perf_event_open, in the kernel's order."""

import errno
from typing import NamedTuple

from perffs import limits
from perffs.abi import constants as c
from perffs.abi.attr import BIT_FIELDS, Attr
from perffs.abi.readformat import read_size
from perffs.abi.records import layout_of
from perffs.core.event import EXIT, Caller, Event
from perffs.core.pmu import Pmu
from perffs.core.shared import Shared
from perffs.core.state import CoreState
from perffs.errors import PerfError, invalid
from perffs.world.task import Task

_MAX_GROUP_READ = 16 * 1024
_NOT_SIMULATED = {c.TYPE_TRACEPOINT: "tracepoints", c.TYPE_BREAKPOINT: "breakpoints"}
# Bits of sample_regs_user and sample_regs_intr that perf_reg_validate accepts.
_REGISTERS = {"x86_64": 0xFF0FFF, "aarch64": (1 << 33) - 1, "s390x": (1 << 34) - 1}
_POWER_REGISTERS = (1 << 45) - 1


class Target(NamedTuple):
    """What to measure: the call's pid and cpu, or a cgroup on a CPU."""

    pid: int = -1
    cpu: int = -1
    cgroup: str | None = None


def _denied(shared: Shared, what: str, remedy: str) -> PerfError:
    level = shared.sysctls.perf_event_paranoid
    reason = f"perf_event_paranoid is {level}, so an ordinary user may not {what}"
    return PerfError(errno.EACCES, f"{reason}; {remedy}")


def check_attr(shared: Shared, attr: Attr, caller: Caller) -> None:
    """All that is checked before the call's other arguments are looked at."""
    if not shared.world.machine.perf_event:
        raise PerfError(errno.ENOSYS, f"{shared.world.machine.name} has no perf_event_open")
    _check_known(shared, attr)
    _check_sample_options(shared, attr)
    if attr.inherit_thread and not attr.inherit:
        raise invalid("inherit_thread needs inherit")
    if attr.remove_on_exec and attr.enable_on_exec:
        raise invalid("remove_on_exec and enable_on_exec contradict each other")
    if attr.sigtrap:
        raise invalid("sigtrap is not simulated")
    paranoid = -1 if caller.privileged else shared.sysctls.perf_event_paranoid
    if paranoid >= 3:
        raise _denied(shared, "open any event", "lower it to 2")
    if paranoid >= 2 and not attr.exclude_kernel:
        raise _denied(shared, "measure the kernel", "set exclude_kernel, or lower it to 1")
    if attr.namespaces and not caller.privileged:
        raise PerfError(errno.EACCES, "the namespaces bit needs CAP_PERFMON")
    check_period(shared, attr, attr.sample_period)
    if paranoid >= 2 and attr.sample_type & c.SAMPLE_PHYS_ADDR:
        raise _denied(shared, "sample physical addresses", "lower it to 1")


def check_period(shared: Shared, attr: Attr, value: int) -> None:
    ceiling = shared.sysctls.perf_event_max_sample_rate
    if attr.freq and value > ceiling:
        raise invalid(f"a frequency of {value} is above perf_event_max_sample_rate, {ceiling}")
    if value >> 63:
        raise invalid("a sample period must not have bit 63 set")


def _check_known(shared: Shared, attr: Attr) -> None:
    release = shared.release
    lacks = f"Linux {release.name} does not have"
    if attr.reserved_1 or attr.reserved_2 or attr.reserved_3:
        raise invalid("a reserved field of the attr is set")
    for name, (shift, _) in BIT_FIELDS.items():
        if shift >= release.flag_bits and getattr(attr, name):
            raise invalid(f"{lacks} the attr bit {name}")
    for field, known, names in (
        ("sample_type", release.sample_bits, c.SAMPLE_BITS),
        ("read_format", release.format_bits, c.FORMAT_BITS),
    ):
        if extra := getattr(attr, field) >> known << known:
            name = next((name for name, bit in names.items() if bit & extra), hex(extra))
            raise invalid(f"{lacks} the {field} bit {name}")


def _check_sample_options(shared: Shared, attr: Attr) -> None:
    wanted = attr.sample_type
    if wanted & c.SAMPLE_BRANCH_STACK:
        if attr.branch_sample_type >> shared.release.branch_bits:
            raise invalid("branch_sample_type has an unknown bit")
        if not attr.branch_sample_type & ~c.BRANCH_PRIVILEGE_LEVELS:
            raise invalid("a branch stack needs a kind of branch in branch_sample_type")
    valid = _REGISTERS.get(shared.world.machine.arch, _POWER_REGISTERS)
    masks = {c.SAMPLE_REGS_USER: "sample_regs_user", c.SAMPLE_REGS_INTR: "sample_regs_intr"}
    for bit, field in masks.items():
        if wanted & bit and (not getattr(attr, field) or getattr(attr, field) & ~valid):
            raise invalid(f"{field} must name some of the registers in {valid:#x}")
    size = attr.sample_stack_user
    if wanted & c.SAMPLE_STACK_USER and (size >= 0xFFFF or size % 8):
        raise invalid("sample_stack_user must be a multiple of 8 below 65535")
    if wanted & c.SAMPLE_WEIGHT and wanted & c.SAMPLE_WEIGHT_STRUCT:
        raise invalid("weight and weight_struct share one field of a sample")


def prepare(
    state: CoreState, attr: Attr, target: Target, leader: Event | None, caller: Caller
) -> Event:
    """An event that has passed every check and has changed nothing yet."""
    shared, world = state.shared, state.world
    pid, cpu, cgroup = target
    if cgroup is not None and cpu == -1:
        raise invalid("a cgroup event needs a cpu")
    if leader and leader.state is EXIT:
        raise PerfError(errno.ENODEV, f"the task of the leader, {leader}, has exited")
    task = None if pid == -1 else caller.task if pid == 0 and caller.task else world.task(pid)
    if task and leader and leader.attr.inherit != attr.inherit:
        raise invalid(f"inherit must be the same as for the leader, {leader}")
    if cpu != -1:
        world.cpu(cpu)
    elif not task:
        raise invalid("pid and cpu are both -1; give pid=, cpu= or both")
    if attr.inherit and attr.sample_type & c.SAMPLE_READ and not attr.sample_type & c.SAMPLE_TID:
        raise invalid("an inherited event that samples read must also sample tid")
    event = Event(attr.copy(), cpu, task, cgroup, leader)
    if leader:
        state.sync_event(leader)
    find_pmu(state, event)
    shared.faults.check("open", event.pmu.name)
    _check_for_pmu(shared, event)
    _check_access(shared, event, task, caller)
    if leader:
        _check_member(event, leader)
    if attr.aux_sample_size or attr.sample_type & c.SAMPLE_AUX:
        raise invalid("AUX areas are not simulated")
    limits.check(shared.stats.events + 1, limits.EVENTS, "events", errno.EMFILE)
    event.layout = layout_of(event.attr, shared.byte_order)
    event.time_offset = shared.clock_offsets.get(clock_of(attr), 0)
    return event


def clock_of(attr: Attr) -> int:
    return attr.clockid if attr.use_clockid else c.CLOCK_PERF


def candidates(pmus: list[Pmu], attr: Attr) -> list[Pmu]:
    """perf_init_event: the PMUs to offer an event to, in order."""
    generic = attr.type in (c.TYPE_HARDWARE, c.TYPE_HW_CACHE)
    if generic and (named := attr.config >> c.PMU_TYPE_SHIFT):
        return [pmu for pmu in pmus if pmu.type == named and pmu.extended_type]
    own = [pmu for pmu in pmus if pmu.type == attr.type and not (generic and pmu.core)]
    if generic or (attr.type == c.TYPE_RAW and not own):
        return sorted((pmu for pmu in pmus if pmu.core), key=lambda p: p.type != c.TYPE_RAW) + own
    return own


def find_pmu(state: CoreState, event: Event) -> None:
    attr = event.attr
    if attr.type in _NOT_SIMULATED:
        raise PerfError(errno.ENOENT, f"{_NOT_SIMULATED[attr.type]} are not simulated")
    refusals = []
    for pmu in candidates(list(state.pmus.values()), attr):
        event.pmu = pmu
        try:
            return pmu.event_init(event)
        except PerfError as error:
            if error.code != errno.ENOENT:
                raise
            refusals.append(error.reason)
    named = attr.type in (c.TYPE_HARDWARE, c.TYPE_HW_CACHE) and attr.config >> c.PMU_TYPE_SHIFT
    nobody = f"no core PMU takes the extended type {named}" if named else None
    raise PerfError(errno.ENOENT, "; ".join(refusals) or nobody or f"no PMU has type {attr.type}")


def _check_for_pmu(shared: Shared, event: Event) -> None:
    attr, most = event.attr, shared.sysctls.perf_event_max_stack
    if not event.pmu.task_context and (event.task or event.cgroup is not None):
        raise invalid(f"{event.pmu.name} counts for the machine, not for a task or a cgroup")
    if attr.aux_output:
        raise PerfError(errno.EOPNOTSUPP, "AUX areas are not simulated")
    if not event.is_leader and event.cgroup is not None and event.cgroup != event.leader.cgroup:
        raise invalid(f"the cgroup must be the same as for the leader, {event.leader}")
    if attr.sample_type & c.SAMPLE_CALLCHAIN and attr.sample_max_stack > most:
        raise PerfError(errno.EOVERFLOW, f"sample_max_stack is above perf_event_max_stack, {most}")
    if attr.use_clockid and attr.clockid not in c.CLOCK_IDS.values():
        raise invalid(f"clockid {attr.clockid} is not a clock that perf can use")
    nmi_safe = (c.CLOCK_IDS["monotonic"], c.CLOCK_IDS["monotonic_raw"])
    if attr.use_clockid and attr.clockid not in nmi_safe and not event.pmu.software:
        raise invalid("a hardware event can use only the monotonic and monotonic_raw clocks")


def _check_access(shared: Shared, event: Event, task: Task | None, caller: Caller) -> None:
    if task:
        check_may_inspect(task, caller)
        shared.world.live_task(task.tid)
    elif not caller.privileged and shared.sysctls.perf_event_paranoid >= 1:
        raise _denied(shared, "open CPU-wide events", "give a pid, or lower it to 0")
    elif not shared.world.cpus[event.cpu].online:
        raise PerfError(errno.ENODEV, f"CPU {event.cpu} is offline")


def check_may_inspect(task: Task, caller: Caller) -> None:
    if not caller.privileged and caller.uid != task.uid and caller.task is not task:
        raise PerfError(errno.EACCES, f"{task} belongs to uid {task.uid}, not to {caller.uid}")


def _check_member(event: Event, leader: Event) -> None:
    if not leader.is_leader:
        raise invalid(f"{leader} is itself a sibling; its leader is {leader.leader}")
    for what, same in (
        ("clock", clock_of(event.attr) == clock_of(leader.attr)),
        ("cpu", event.cpu == leader.cpu),
        ("task", event.task is leader.task),
        ("cgroup", event.cgroup == leader.cgroup),
    ):
        if not same:
            raise invalid(f"the {what} must be the same as for the leader, {leader}")
    if leader.detached:
        raise invalid(f"the leader, {leader}, was detached when its CPU went offline")
    if event.attr.pinned or event.attr.exclusive:
        raise invalid("pinned and exclusive apply to whole groups; set them on the leader")
    home = leader.home.pmu
    if not event.pmu.software and not home.software and home is not event.pmu:
        raise invalid(f"a group cannot span two hardware PMUs, {home.name} and {event.pmu.name}")
    members = len(leader.siblings) + 2
    formats = {member.attr.read_format for member in (event, *leader.group())}
    if any(read_size(read_format, members) > _MAX_GROUP_READ for read_format in formats):
        raise PerfError(errno.E2BIG, f"a read of {members} members would be past 16 KiB")

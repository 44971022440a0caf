"""perf_copy_attr: fetching an attr, and the checks that need nothing but the attr."""

import errno
import struct

from perffs.abi import attr as attrs
from perffs.abi import constants as c
from perffs.abi.attr import BIT_FIELDS, Attr
from perffs.abi.releases import MASKS, Release
from perffs.errors import PerfError
from perffs.kernel.caller import Caller, copy_from_user, get_user, perfmon_capable
from perffs.kernel.core import Core

_SIZE_AT = attrs.OFFSETS["size"]


def _invalid(reason: str) -> PerfError:
    return PerfError(errno.EINVAL, reason, rule="perf_copy_attr")


def fetch_attr(core: Core, caller: Caller, address: int) -> Attr:
    """An attr of any size, so long as the bytes that this release does not know are zero."""
    release, memory = core.release, caller.memory
    page_size = caller.page_size or core.world.machine.page_size
    size = get_user(memory, address + _SIZE_AT, "I", "the attr")[0] or attrs.SIZE_VER0
    if not attrs.SIZE_VER0 <= size <= page_size:
        reason = f"attr.size must be from {attrs.SIZE_VER0} to {page_size}: {size}"
    else:
        data = copy_from_user(memory, address, size, "the attr")
        unknown = data[release.attr_size :].lstrip(b"\0")
        if not unknown:
            return attrs.unpack(data)
        what = attrs.field_at(size - len(unknown))
        reason = (
            f"{what} is set, but the attr of Linux {release.name} has {release.attr_size} bytes"
        )
    # The caller learns which size would do.
    memory.write(address + _SIZE_AT, struct.pack("I", release.attr_size))
    raise PerfError(errno.E2BIG, reason, rule="perf_copy_attr")


def paranoia(core: Core, caller: Caller) -> int:
    """The level of perf_event_paranoid that binds this caller."""
    return -1 if perfmon_capable(caller, core.release) else core.sysctls.perf_event_paranoid


def denied(core: Core, what: str, remedy: str, rule: str, code: int = errno.EACCES) -> PerfError:
    level = core.sysctls.perf_event_paranoid
    reason = f"perf_event_paranoid is {level}, so an ordinary user may not {what}"
    return PerfError(code, f"{reason}; {remedy}", rule=rule)


def check_attr(core: Core, caller: Caller, attr: Attr) -> None:
    _check_known(core.release, attr)
    if attr.sample_type & c.SAMPLE_BRANCH_STACK:
        _check_branch_options(core, caller, attr)
    _check_sample_options(core, caller, attr)
    if attr.inherit_thread and not attr.inherit:
        raise _invalid("inherit_thread needs inherit")
    if attr.remove_on_exec and attr.enable_on_exec:
        raise _invalid("remove_on_exec and enable_on_exec contradict each other")
    if attr.sigtrap and not attr.remove_on_exec:
        raise _invalid("sigtrap needs remove_on_exec")


def _check_known(release: Release, attr: Attr) -> None:
    lacks = f"Linux {release.name} does not have"
    if attr.reserved_1 or attr.reserved_2 or attr.reserved_3:
        raise _invalid("a reserved field of the attr is set")
    for name in release.lacks("attr"):
        if getattr(attr, name):
            kind = "bit" if name in BIT_FIELDS else "field"
            raise _invalid(f"{lacks} the attr {kind} {name}")
    for field in ("sample_type", "read_format"):
        if unknown := getattr(attr, field) & ~release.known_bits(field):
            names = (name for name, bit in MASKS[field].items() if bit & unknown)
            raise _invalid(f"{lacks} the {field} bit {next(names, hex(unknown))}")


def _check_branch_options(core: Core, caller: Caller, attr: Attr) -> None:
    """Also fills in the privilege levels, if none is given, from the event's own."""
    if attr.branch_sample_type & ~core.release.known_bits("branch_sample_type"):
        raise _invalid("branch_sample_type has an unknown bit")
    if not attr.branch_sample_type & ~c.BRANCH_PRIVILEGE_LEVELS:
        raise _invalid("a branch stack needs a kind of branch in branch_sample_type")
    if not attr.branch_sample_type & c.BRANCH_PRIVILEGE_LEVELS:
        for level in ("user", "kernel", "hv"):
            if not getattr(attr, f"exclude_{level}"):
                attr.branch_sample_type |= c.BRANCH_BITS[level]
    privileged_levels = c.BRANCH_BITS["kernel"] | c.BRANCH_BITS["hv"]
    if attr.branch_sample_type & privileged_levels and paranoia(core, caller) >= 2:
        remedy = "ask for the user's branches only, or lower it to 1"
        raise denied(core, "sample branches of the kernel", remedy, "perf_allow_kernel")


def _check_sample_options(core: Core, caller: Caller, attr: Attr) -> None:
    wanted, arch = attr.sample_type, core.world.machine.architecture
    valid = arch.sample_registers | arch.extended_registers | caller.own_registers
    masks = {c.SAMPLE_REGS_USER: "sample_regs_user", c.SAMPLE_REGS_INTR: "sample_regs_intr"}
    for bit, field in masks.items():
        if wanted & bit and (not getattr(attr, field) or getattr(attr, field) & ~valid):
            reason = f"{field} must name some of the registers in {valid:#x}"
            raise PerfError(errno.EINVAL, reason, rule="perf_reg_validate")
    size = attr.sample_stack_user
    if wanted & c.SAMPLE_STACK_USER and (size >= 0xFFFF or size % 8):
        raise _invalid("sample_stack_user must be a multiple of 8 below 65535")
    if wanted & c.SAMPLE_WEIGHT and wanted & c.SAMPLE_WEIGHT_STRUCT:
        raise _invalid("weight and weight_struct share one field of a sample")

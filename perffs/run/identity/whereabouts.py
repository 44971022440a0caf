"""Which simulated CPU a real thread is on, and which it may use.

sched_getcpu makes no system call: it reads the rseq area, or failing that calls the vDSO. So the
filter refuses rseq, as a kernel before 4.18 does, and the vDSO's getcpu is made a system call.
"""

import functools
import struct

from perffs.host import patching, procfs, vdso
from perffs.host.arch import HOST
from perffs.run.session import Session
from perffs.world.task import Cpu


def cpu_of(session: Session, tid: int) -> Cpu:
    """A thread that is no task yet is where it would be put."""
    thread = session.threads.by_tid.get(tid)
    return thread.task.cpu if thread else session.threads.home()


def allowed_cpus(session: Session, tid: int) -> list[Cpu]:
    thread, online = session.threads.by_tid.get(tid), session.world.online()
    chosen = thread.affinity if thread and thread.affinity else ()
    return [cpu for cpu in online if cpu.index in chosen] or online


@functools.cache
def _plain_getcpu() -> bytes:
    mov_eax, ret = b"\xb8", b"\xc3"
    return mov_eax + struct.pack("<I", HOST.calls["getcpu"]) + HOST.call_instruction + ret


def patch_vdso(tid: int) -> None:
    """Only x86's vDSO has a getcpu. Doing this again changes nothing."""
    offset = vdso.function_offset("__vdso_getcpu")
    if offset and (start := procfs.vdso_address(tid)) >> 32:  # else a 32-bit program's
        patching.patch(tid, start + offset, _plain_getcpu())

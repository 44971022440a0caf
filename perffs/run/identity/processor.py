"""Answering cpuid and rdpmc, which reach the tracer as SIGSEGV.

rdpmc always faults. cpuid does once arch_prctl has told it to, which an exec undoes. That call is
injected only into a process that has code which may ask, so most short ones never pay for it. It
comes when glibc's loader maps the first library, by when the loader has looked at the true CPU.
"""

import mmap
import signal
from collections.abc import Callable
from functools import partial

from perffs.host import cpuid as host_cpuid
from perffs.host import fuse_files, memory, ptrace
from perffs.host.arch import HOST
from perffs.host.arch.x86_64 import REGISTERS
from perffs.machine import cpuid
from perffs.run.identity import patches
from perffs.run.identity.binaries import CPUID, UNKNOWN, Binaries, Binary
from perffs.run.identity.segv import SegvActions
from perffs.run.identity.whereabouts import cpu_of, patch_vdso
from perffs.run.session import Session
from perffs.run.trap.listener import Call
from perffs.run.trap.observer import Observer
from perffs.run.trap.tracee import Tracee
from perffs.text import U32
from perffs.world.task import Cpu

_RDPMC = b"\x0f\x33"
_SI_KERNEL = 0x80  # the code of a general protection fault
_AX, _BX, _CX, _DX, _IP = map(REGISTERS.index, ("ax", "bx", "cx", "dx", "ip"))
_BINARIES = Binaries()


def _succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return False
    return True


class Processor(Observer):
    def __init__(self, session: Session) -> None:
        machine = session.world.machine
        fuse_files.note_outside_mounts()
        self.segv = SegvActions()
        self._session = session
        own, for_libpfm = cpuid.model_of(machine), cpuid.model_for_libpfm(machine)
        self._models = {CPUID: own, patches.AS_MACHINE: own, patches.AS_FOR_LIBPFM: for_libpfm}
        self._leaves: dict[tuple[cpuid.Model | None, Cpu], list[cpuid.Leaf]] = {}
        can_answer = HOST.name == "x86_64" and _succeeds(lambda: host_cpuid.ask(0, 0))
        self._patching = can_answer and bool(own or for_libpfm)
        self._faulting = can_answer and bool(own) and _succeeds(host_cpuid.check_faulting)
        is_ours = can_answer and for_libpfm and "LIBPFM_FORCE_PMU" not in session.program.env
        replaced = machine.cpu.libpfm_pmu if is_ours else None
        self._patches = patches.Patches(_BINARIES, replaced)
        self._trapped: set[Tracee] = set()  # their cpuid faults, or will from their next stop
        self._awaiting_loader: set[Tracee] = set()

    # Starting and ceasing to trap

    def at_exec(self, tracee: Tracee, former_tid: int) -> bool:
        self._forget(tracee)
        self.segv.execed(tracee.pid)
        if HOST.name != "x86_64" or self._is_emulated(former_tid):
            return False
        binary = _BINARIES.at(tracee.tid, f"/proc/{tracee.tid}/exe")
        if binary.may_get_cpu:
            patch_vdso(tracee.tid)
        if self._needs_patches(binary):
            self._patches.apply_to_executable(tracee.tid)
        if self._faulting and binary.may_ask:
            if binary.has_glibc_loader:
                self._awaiting_loader.add(tracee)
            else:
                self._trapped.add(tracee)
                self._set_faulting(tracee, on=True)
        return False

    def before_mapping_code(self, tracee: Tracee, call: Call) -> None:
        """An mmap with PROT_EXEC."""
        if self._is_emulated(tracee.tid):
            return
        binary, path = UNKNOWN, f"/proc/{tracee.tid}/fd/{call.integer(4)}"
        if not call.args[3] & mmap.MAP_ANONYMOUS:
            binary = _BINARIES.at(tracee.tid, path)
            if binary.may_get_cpu:
                patch_vdso(tracee.tid)
        if self._needs_patches(binary) and call.args[3] & mmap.MAP_PRIVATE:
            tracee.after_call(partial(self._patch_mapping, tracee, path, call))
        wanted = binary.may_ask or tracee in self._awaiting_loader
        if self._faulting and wanted and tracee not in self._trapped:
            # Stopping the other threads would fail their waits, so they begin at their next stop.
            for thread in set(self._session.tracer.threads_of(tracee.pid)) - self._trapped:
                self._trapped.add(thread)
                action = partial(self._set_faulting, thread, on=True)
                if thread is tracee:
                    thread.when_stopped(action)
                else:
                    thread.actions.append(action)

    def _needs_patches(self, binary: Binary) -> bool:
        """Finding where takes a while, and with no model to show they would change no answer."""
        view = patches.AS_FOR_LIBPFM if binary.has_libpfm else patches.AS_MACHINE
        has_model = bool(self._models[view] or self._models[CPUID])
        return self._patching and binary.is_perf_tool and has_model

    def _patch_mapping(self, tracee: Tracee, path: str, call: Call) -> None:
        if (returned := tracee.last_call()) and returned.result >= 0:
            self._patches.apply(tracee.tid, path, returned.result, call.args[5], call.args[1])

    def _is_emulated(self, tid: int) -> bool:
        """The instruction engine answers both instructions itself."""
        thread = self._session.threads.by_tid.get(tid)
        return bool(thread and thread.runner)

    def _set_faulting(self, tracee: Tracee, *, on: bool) -> None:
        if tracee not in self._trapped:
            return  # it has exec'd since this was planned
        try:
            tracee.inject("arch_prctl", host_cpuid.ARCH_SET_CPUID, int(not on))
        except ProcessLookupError:
            raise
        except OSError as error:  # a filter of its own, say
            self._session.world.log(f"real thread {tracee.tid} sees the host's CPUID: {error}")

    def at_fork(self, parent: Tracee, child: Tracee) -> None:
        if parent in self._trapped:
            self._trapped.add(child)
            if parent.actions:  # its own may not have begun yet
                child.actions.append(partial(self._set_faulting, child, on=True))
        self.segv.forked(parent.pid, child.pid)

    def at_exit(self, tracee: Tracee) -> None:
        self._forget(tracee)
        if tracee.tid == tracee.pid:
            self.segv.exited(tracee.pid)

    def before_giving_way(self, tracee: Tracee) -> None:
        if self._is_emulated(tracee.tid):
            return
        if thread := self._session.threads.by_tid.get(tracee.tid):
            self._session.daemon.set_time()
            self._session.kernel.withdraw_rdpmc(thread.task)
        self._set_faulting(tracee, on=False)
        self._forget(tracee)
        if self._patching:
            self._patches.undo(tracee.tid)

    def _forget(self, tracee: Tracee) -> None:
        self._trapped.discard(tracee)
        self._awaiting_loader.discard(tracee)

    # Answering

    def at_signal(self, tracee: Tracee, number: int) -> None:
        if number != signal.SIGSEGV or HOST.name != "x86_64" or self._is_emulated(tracee.tid):
            return
        if ptrace.signal_info(tracee.tid).code == _SI_KERNEL and self._emulate(tracee):
            tracee.signal = 0
            self.segv.restore(tracee)
        else:
            self.segv.delivered(tracee.pid)

    def _emulate(self, tracee: Tracee) -> bool:
        """False if the fault is the program's own."""
        words = tracee.registers()
        instruction = memory.read_some(tracee.tid, words[_IP], len(CPUID))
        if not instruction and tracee in self._trapped:
            instruction = CPUID  # it has since put its memory out of our reach, and must not die
        if instruction in self._models:
            answer = self._cpuid(tracee, instruction, words[_AX] & U32, words[_CX] & U32)
            words[_AX], words[_BX], words[_CX], words[_DX] = answer
        elif instruction == _RDPMC and (value := self._rdpmc(tracee, words[_CX] & U32)) is not None:
            words[_DX], words[_AX] = divmod(value, 1 << 32)
        else:
            return False
        words[_IP] += len(instruction)
        tracee.set_registers(words)
        return True

    def _cpuid(self, tracee: Tracee, instruction: bytes, leaf: int, sub: int) -> cpuid.Registers:
        world, model = self._session.world, self._models[instruction]
        cpu = cpu_of(self._session, tracee.tid)
        if (model, cpu) not in self._leaves:
            self._leaves[model, cpu] = cpuid.leaves(world.machine, world.cpus, cpu, model)
        return cpuid.answer(self._leaves[model, cpu], leaf, sub, host_cpuid.ask(leaf, sub))

    def _rdpmc(self, tracee: Tracee, index: int) -> int | None:
        session = self._session
        session.daemon.set_time()
        return session.rdpmc(session.threads.caller(tracee.tid, session.family), index)

"""Allocating, mapping and freeing buffers.

A buffer is freed once no context uses it and its mapping is closed, in whichever order.
"""

import errno
import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from perffs import limits
from perffs.errors import PerfError, invalid
from perffs.perfmon.buffer import Buffer, buffer_size, page_align
from perffs.text import U64
from perffs.world.memory import AddressSpace, Mapping
from perffs.world.task import Task
from perffs.world.world import World

MAPPING_NAME = "[perfmon]"
_SHARED_REGION = range(1 << 61, 2 << 61)  # where IA-64 Linux places what mmap may put anywhere

FaultCheck = Callable[[str], None]  # raises if the named step is to fail


class Vma(NamedTuple):
    """A mapping that calls pfm_vm_close when it goes."""

    mapping: Mapping
    memory: AddressSpace
    threads: dict[int, Task]  # identifies the process, even after an exec replaces `memory`
    buffer: Buffer | None  # None if a user wrote the `[perfmon]` line to a task's maps


class Allocator:
    def __init__(self, world: World, check_fault: FaultCheck) -> None:
        self.world = world
        self.buffers: dict[int, Buffer] = {}
        self._check_fault = check_fault
        self._bytes = 0  # of all the buffers
        self._vmas: dict[int, list[Vma]] = {}  # by the `id` of their `threads`
        self._vma_count = 0
        self._ids = itertools.count(1)

    def allocate(self, task: Task, entries: int, mask: int) -> tuple[Buffer, int]:
        """pfm_smpl_buffer_alloc: returns the buffer and its address. A failure keeps nothing."""
        size = buffer_size(entries, mask, self.world.machine.page_size)
        if size > U64:
            raise invalid(f"the size of {entries} entries does not fit in 64 bits")
        if size > task.memlock:
            reason = f"a buffer of {size} bytes is above the RLIMIT_MEMLOCK of {task}"
            raise PerfError(errno.EAGAIN, f"{reason}, which is {task.memlock}")
        self._check_fault("pfm_buffer")
        total = size + self._bytes
        limits.check(size, limits.PERFMON_BUFFER_BYTES, "bytes in one buffer", errno.ENOMEM)
        limits.check(total, limits.TOTAL_PERFMON_BYTES, "bytes in all buffers", errno.ENOMEM)
        self._check_fault("pfm_desc")
        limits.check(len(self.buffers) + 1, limits.PERFMON_BUFFERS, "buffers", errno.ENOMEM)
        self._check_fault("pfm_vma")
        limits.check(len(task.mappings) + 1, limits.MAPPINGS, "mappings", errno.ENOMEM)
        self._check_fault("pfm_area")
        address = _free_address(task, size, self.world.machine.page_size)
        self._check_fault("pfm_remap")

        buffer = Buffer(next(self._ids), entries, mask, size)
        self.buffers[buffer.id], self._bytes = buffer, total
        mapping = Mapping(address, address + size, "r--p", name=MAPPING_NAME)
        assert task.memory is not None
        self._open(Vma(mapping, task.memory, task.threads, buffer))
        self.world.map(task, [mapping])
        return buffer, address

    def release(self, buffer: Buffer) -> None:
        """Drop one context's reference."""
        buffer.references -= 1
        if not buffer.references and not buffer.mapped:
            self._free(buffer)

    def _free(self, buffer: Buffer) -> None:
        del self.buffers[buffer.id]
        self._bytes -= buffer.size

    def unmap(self, task: Task, buffer: Buffer | None) -> None:
        """pfm_remove_smpl_mapping. A failure of the unmapping itself is only logged."""
        vma = self._find(task, buffer) if buffer else None
        if vma is None:
            # Linux prints the address of the mm_struct. This one is made up, but repeatable.
            mm = 0xE000000000000000 + (task.pid << 12) if task.memory else 0
            self.world.log(f"perfmon: invalid context mm={mm:016x}")
            raise PerfError(errno.EPERM, f"{task} has no buffer mapped, so the call returns -1")
        try:
            self._check_fault("pfm_unmap")
        except PerfError:
            start, end = vma.mapping[:2]
            where = f"@{start:#x} size={end - start}"
            self.world.log(f"perfmon: pid {task.tid} unable to unmap sampling buffer {where}")
        else:
            self._close(vma, task)

    def _find(self, task: Task, buffer: Buffer) -> Vma | None:
        return next((vma for vma in self._vmas_of(task) if vma.buffer is buffer), None)

    def _vmas_of(self, task: Task) -> list[Vma]:
        return self._vmas.get(id(task.threads), []).copy()

    def _open(self, vma: Vma) -> None:
        self._vmas.setdefault(id(vma.threads), []).append(vma)
        self._vma_count += 1

    def _close(self, vma: Vma, closer: Task) -> None:
        """pfm_vm_close: a buffer that no context uses is freed when `closer` is reaped."""
        if others := [other for other in self._vmas.pop(id(vma.threads)) if other is not vma]:
            self._vmas[id(vma.threads)] = others
        self._vma_count -= 1
        if closer.memory:
            closer.memory.remove(vma.mapping)
        if vma.buffer is None:
            self.world.log(f"perfmon: psb is null in [{closer.tid}]")
            return
        vma.buffer.mapped = False
        if not vma.buffer.references:
            vma.buffer.queued_on = closer

    # What tasks do to their address spaces

    def forked(self, child: Task, parent: Task) -> None:
        """A fork does not copy the mapping, which pfm_smpl_buffer_alloc marks VM_DONTCOPY."""
        if child.memory and child.memory is not parent.memory:
            for vma in self._vmas_of(parent):
                child.memory.remove(vma.mapping)

    def remapped(self, task: Task, added: Iterable[Mapping]) -> None:
        """After an exec, or after mappings that may have replaced a buffer's."""
        known = self._vmas_of(task)
        for vma in known:
            if vma.memory is not task.memory or vma.mapping not in task.mappings:
                self._close(vma, task)
        for mapping in added:
            is_copy = mapping.name == MAPPING_NAME and all(v.mapping != mapping for v in known)
            if is_copy and task.memory and self._vma_count < 2 * limits.PERFMON_BUFFERS:
                self._open(Vma(mapping, task.memory, task.threads, None))

    def exited(self, task: Task) -> None:
        if len(task.threads) == 1:
            for vma in self._vmas_of(task):
                self._close(vma, task)

    def reaped(self, task: Task) -> None:
        """pfm_cleanup_smpl_buf: free the buffers that were queued on this task."""
        for buffer in list(self.buffers.values()):
            if buffer.queued_on is task:
                self._free(buffer)


def _free_address(task: Task, size: int, page_size: int) -> int:
    """get_unmapped_area: the lowest gap of that size in the shared region."""
    if task.memory is None:
        raise PerfError(errno.ENOMEM, f"{task} is a kernel thread, with nowhere to map a buffer")
    address = _SHARED_REGION.start
    for mapping in task.mappings:
        if mapping.start < address + size and address < mapping.end:
            address = page_align(mapping.end, page_size)
    if address + size > _SHARED_REGION.stop:
        raise PerfError(errno.ENOMEM, f"{task} has no free range of {size} bytes for the buffer")
    return address

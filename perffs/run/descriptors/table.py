"""A program's events: recognising their descriptors, and noticing when the last one goes."""

import select

from perffs.host import memory, procfs
from perffs.kernel import EventFile
from perffs.report.recorder import Recorder
from perffs.run.calls.log import CallLog
from perffs.run.descriptors import shared_ring
from perffs.run.descriptors.descriptor import Descriptor
from perffs.run.descriptors.fasync import Signals
from perffs.run.descriptors.pipe import EventPipe
from perffs.run.descriptors.shared_ring import SharedRing
from perffs.run.family import Family
from perffs.run.threads.registry import ThreadRegistry

_FEWEST_TO_PRUNE = 64


class EventTable:
    def __init__(
        self,
        threads: ThreadRegistry,
        family: Family,
        log: CallLog | None,
        recorder: Recorder | None,
    ) -> None:
        self.by_link: dict[str, Descriptor] = {}  # by what /proc shows for its pipe
        # Mapped, polled or signalling: these act, and can end, without a call, so the ticker
        # tends them.
        self.tended: dict[Descriptor, None] = {}
        self.closes = select.epoll()  # readable when a pipe has lost its last reader
        self.removals = 0
        self._threads = threads
        self._family = family
        self._tree = threads.system.tree
        self._log = log
        self._recorder = recorder
        self._pipes: dict[int, EventPipe] = {}  # by our end
        self._mapped: dict[int, Descriptor] = {}  # by the event's id
        self._signals: dict[Descriptor, Signals] = {}
        self._serials: dict[int, int] = {}  # by process: the N of its latest @PID.N
        self._prune_at = _FEWEST_TO_PRUNE

    def find(self, tid: int, fd: int) -> Descriptor | None:
        thread = self._threads.by_tid.get(tid)
        link = thread.files.fd_link(fd) if thread else procfs.fd_link(tid, fd)
        if link == shared_ring.LINK:
            return self._mapped.get(int(procfs.fd_info(tid, fd).get("pos", 0)))
        if link == procfs.HIDDEN and self.by_link:
            self._family.warn(memory.OUT_OF_REACH)
        return self.by_link.get(link)

    def tended_files(self) -> list[EventFile]:
        return [descriptor.file for descriptor in self.tended]

    # Beginning

    def add(self, file: EventFile, pid: int, request: str) -> Descriptor:
        """Give the file a pipe, and a directory in the tree."""
        serial = self._next_serial(pid)
        slot = self._tree.add_slot(f"@{pid}.{serial}")
        try:
            pipe = EventPipe(self.closes, self._pipes)
        except OSError:
            self._tree.drop_slot(slot)
            raise
        self._serials[pid] = serial
        slot.hold(file, request)
        descriptor = self.by_link[pipe.link] = Descriptor(file, slot, pipe)
        signals = self._signals[descriptor] = Signals(file, self._threads, self._family)
        file.send_signals_with(signals)
        if file.wants_signals:
            self.tended[descriptor] = None
        return descriptor

    def _next_serial(self, pid: int) -> int:
        if len(self._serials) >= self._prune_at:
            alive = self._threads.by_tid
            self._serials = {pid: serial for pid, serial in self._serials.items() if pid in alive}
            self._prune_at = max(_FEWEST_TO_PRUNE, 2 * len(self._serials))
        serial = self._serials.get(pid, 0) + 1
        while f"@{pid}.{serial}" in self._tree.slots:
            serial += 1
        return serial

    def note_mapped(self, descriptor: Descriptor, ring: SharedRing) -> None:
        if descriptor.ring:
            descriptor.file.munmap()  # its mappings cannot be told apart, so they count as one
        descriptor.ring = ring
        self._mapped[descriptor.file.id] = descriptor
        self.tended[descriptor] = None

    def note_mapped_aux(self, descriptor: Descriptor, area: SharedRing) -> None:
        if descriptor.aux:
            descriptor.file.munmap_aux()
        descriptor.aux = area
        self._mapped[descriptor.file.id] = descriptor
        self.tended[descriptor] = None

    # Ending

    def notice_closes(self) -> None:
        for writer, _ in self.closes.poll(0):
            if (pipe := self._pipes.get(writer)) and pipe.abandoned:
                pipe.show(select.POLLHUP)  # which ends the error, in case a mapping remains
                self._settle(self.by_link[pipe.link])

    def sweep(self) -> None:
        """Notice the munmaps and closes that nothing announces."""
        for descriptor in list(self.tended):
            if descriptor.waits_unseen:
                descriptor.guess_at_waits()
            self._settle(descriptor)

    def _settle(self, descriptor: Descriptor) -> None:
        file = descriptor.file
        if descriptor.ring or descriptor.aux:
            if descriptor.aux and not descriptor.aux.on_loan(file.id):
                descriptor.aux = None
                file.munmap_aux()
            if descriptor.ring and not descriptor.ring.on_loan(file.id):
                descriptor.ring = None
                file.munmap()
            if descriptor.ring or descriptor.aux:
                return
            descriptor.protected.clear()
            descriptor.unpark()
        elif descriptor.pipe.shown != select.POLLHUP:
            return  # we hold the write end, so `closes` will tell
        if descriptor.pipe.abandoned:
            self._close(descriptor)

    def _close(self, descriptor: Descriptor) -> None:
        file = descriptor.file
        self._signals[descriptor].close()
        if self._log:
            self._log.closed(descriptor.slot.name)
        if file.has_siblings or file.has_ring or file.hosted or not file.software:
            self._threads.credit(file)  # what others see of that time may depend on it
        if self._recorder:
            self._recorder.closing(file)
        self._forget(descriptor)
        self._tree.close_slot(descriptor.slot)
        file.release()
        self._threads.closed(file)

    def remove(self, descriptor: Descriptor) -> None:
        """Undo `add`."""
        self._forget(descriptor)
        self._tree.drop_slot(descriptor.slot)

    def _forget(self, descriptor: Descriptor) -> None:
        del self.by_link[descriptor.pipe.link], self._signals[descriptor]
        self._mapped.pop(descriptor.file.id, None)
        self.tended.pop(descriptor, None)
        self.removals += 1
        descriptor.close()

    def close_all(self) -> None:
        for descriptor in list(self.by_link.values()):
            self._close(descriptor)
        self.closes.close()

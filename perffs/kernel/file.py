"""struct file, for an event: every call that takes an event's descriptor.

A descriptor is only a door's name for one of these. The tree calls it `events/NAME`, and a real
program knows it by a number. However many such names there are, the file's flags, its owner and
its ring exist once, and the door calls `release` when the last name and mapping are gone.

A method whose effect depends on the time first brings the event's CPUs up to the present.
"""

import errno
import mmap
from collections.abc import Callable
from typing import TYPE_CHECKING

from perffs.abi import constants as c
from perffs.abi import record_json
from perffs.abi.readformat import Reading
from perffs.errors import PerfError
from perffs.kernel.caller import Caller, UserMemory, event_of_fd
from perffs.kernel.core import Core
from perffs.kernel.event import Event
from perffs.kernel.hindsight import Past, past_of
from perffs.kernel.history import Marks
from perffs.kernel.ring.aux_area import AuxArea
from perffs.kernel.ring.output import no_space, sample_id
from perffs.kernel.ring.reader import RingReader
from perffs.kernel.ring.straddle import straddle
from perffs.kernel.ring.wakeups import Signaller, Waiter
from perffs.kernel.syscalls import rdpmc
from perffs.kernel.syscalls import read as reading
from perffs.kernel.syscalls.fcntl import FLAG_IOCTLS, FileControl
from perffs.kernel.syscalls.forecast import Forecast, forecast
from perffs.kernel.syscalls.ioctl import Ioctl
from perffs.kernel.syscalls.mmap import Vma
from perffs.kernel.views import EventView
from perffs.text import U32, U64
from perffs.world.task import Task

if TYPE_CHECKING:
    from perffs.kernel.ring.profile import Profile


class EventFile(EventView):
    def __init__(
        self, core: Core, event: Event, owner: Task | None, files: dict["EventFile", None]
    ) -> None:
        super().__init__(core, event)
        self.owner = owner  # the task that opened it, whose prctl reaches it
        self._control = FileControl(event.waitq)
        self._files = files  # the kernel's table, which it leaves when it is released

    def _changing(self) -> Event:
        self._core.time.before_changing(self._event)
        return self._event

    def set_name(self, name: str) -> None:
        """What reasons, `hw/` and the timeline call it."""
        self._event.name = name

    # Reading

    def read(self, room: int = U64) -> bytes:
        """What read(2) puts in a buffer of this size."""
        return reading.read(self._core, self._present(), room)

    def read_into(self, memory: UserMemory, address: int, room: int) -> bytes:
        """read(2). Returns the bytes that it wrote."""
        return reading.read_into(self._core, self._present(), memory, address, room)

    def readv(
        self,
        memory: UserMemory,
        address: int,
        count: int,
        before_each: Callable[[int], None] = lambda room: None,
    ) -> bytes:
        """readv(2), which is a read for each vector. Returns the bytes that it wrote, to all."""

        def read_one(buffer: int, room: int) -> bytes:
            before_each(room)
            return self.read_into(memory, buffer, room)

        return reading.readv(memory, address, count, read_one)

    def forecast(self) -> Forecast | None:
        """Of the reads to come, for an event on a task that runs out of turn."""
        return forecast(self._core, self._present())

    def read_value(self) -> Reading:
        """A read that gives the count and both times, whatever the read_format and the state."""
        core, event = self._core, self._event
        core.faults.check_event("read", event)
        core.time.catch_up_event(event)
        return reading.read_value(core, event)

    def would_read(self, room: int | None) -> bool:
        """Whether `read` with this room, or with None `read_value`, would give a reading."""
        return reading.would_read(self._core, self._present(), room)

    def write(self) -> None:
        raise PerfError(errno.EINVAL, "an event cannot be written to", rule="vfs_write")

    # Control

    def ioctl(self, caller: Caller, request: int, argument: int = 0, fd: int = -1) -> None:
        """`fd` is the number that the call was made through, if there is one."""
        event, request = self._changing(), request & U32
        if request in FLAG_IOCTLS:
            self._control.ioctl(caller, fd, request, argument)
        else:
            Ioctl(self._core, event, caller, argument).run(request)
            rdpmc.show_placement(self._core, event.task)

    def would_ioctl(self, request: int) -> bool:
        """False if a rule in faults is about to refuse this request."""
        return not self._core.faults.would_fire("ioctl", self._event, c.IOCTL_NAMES[request])

    def fcntl(self, caller: Caller, fd: int, command: int, argument: int) -> int | None:
        """None for a command that is about the descriptor, which is the door's own business."""
        self._changing()
        return self._control.fcntl(caller, fd, command, argument)

    # The ring

    def mmap(
        self,
        caller: Caller,
        length: int,
        prot: int = mmap.PROT_READ | mmap.PROT_WRITE,
        flags: int = mmap.MAP_SHARED,
        offset: int = 0,
    ) -> mmap.mmap:
        """Returns the memory that holds the ring, or at an offset its AUX area.

        Each success needs one `munmap` or `munmap_aux`, or the `release`.
        """
        vma = Vma(length, prot, flags, offset)
        if offset:
            return self._core.rings.mmap_aux(self._present(), caller, vma).memory
        ring = self._core.rings.mmap(self._present(), caller, vma)
        rdpmc.event_mapped(self._core, self._event, caller)
        return ring.memory

    def would_mmap(self, caller: Caller, length: int) -> bool:
        """Whether Linux would allow a new ring of this length."""
        return self._core.rings.would_mmap(self._event, caller, length)

    def munmap(self) -> None:
        self._core.rings.munmap(self._event)

    def munmap_aux(self) -> None:
        self._core.rings.munmap_aux(self._event)

    def redirect(self, caller: Caller, fd: int) -> None:
        """What PERF_FLAG_FD_OUTPUT does, for an output that need not be the group's leader."""
        self._core.rings.set_output(self._event, event_of_fd(caller, fd, "the output"))

    def ring(self) -> RingReader | None:
        """For a door that reads on the user's behalf. Ask again after time has passed."""
        ring = self._present().ring
        return RingReader(ring) if ring else None

    def profile(self) -> "Profile":
        from perffs.kernel.ring.profile import Profile  # few daemons are asked for one

        return Profile(self._core.world, self._present())

    def inject(self, line: str) -> None:
        """Write a record that is given as a line of JSON. Linux has no such call."""
        core, event = self._core, self._present()
        cpu = core.time.cpu_of(event)
        task = event.task or cpu.current
        defaults = sample_id(event, task, cpu, cpu.time.ns)
        defaults["period"] = event.sampler.reported_period if event.sampler else 0
        record = record_json.from_line(event.layout, line, defaults)
        if not core.output.write(event, record, task, cpu, cpu.time.ns):
            raise no_space(event, "injected")
        fields = event.layout.decode(record)
        if event.ring and fields["type"] == "SAMPLE":
            sampled = core.world.tasks.get(fields.get("tid", task.tid), task)
            event.ring.note_samples(event, sampled, fields.get("time", 0), 1)

    def straddle(self, *, may_skip: bool) -> None:
        """Make the next record cross the end of the ring. Linux has no such call."""
        event = self._changing()
        straddle(event, self._core.time.cpu_of(event), may_skip=may_skip)

    # The AUX area

    @property
    def traces(self) -> bool:
        """Whether its PMU writes to an AUX area."""
        return self._event.pmu.aux is not None

    def _aux_area(self) -> AuxArea | None:
        ring = self._present().ring
        for writer in ring.wakeups.events if ring else ():
            self._core.time.catch_up_event(writer)
        return ring.aux if ring else None

    def aux_status(self) -> dict[str, int]:
        area = self._aux_area()
        return {"aux_size": area.size, "aux_head": area.head, "aux_tail": area.tail} if area else {}

    def take_trace(self, most: int) -> bytes:
        """Consume bytes of the area, for a door that reads on the user's behalf."""
        area = self._aux_area()
        return area.take(most) if area else b""

    def feed_trace(self, data: bytes) -> None:
        """Have the hardware write these bytes now. Linux has no such call."""
        core, area = self._core, self._aux_area()
        tracer = area and (area.writer or self._event.tracer)
        if not tracer:
            raise PerfError(errno.EINVAL, f"{self} is not a tracing event with an AUX area")
        core.time.before_changing(tracer.event.root)
        core.stats.records_offered += 1  # so a refusal, too, has left its mark
        taken = tracer.feed(data, core.time.cpu_of(tracer.event))
        if tracer.pending_disable:
            core.membership.disable(tracer.event)
        if taken < len(data):
            reason = f"the AUX area had room for {taken} of the {len(data)} bytes"
            raise PerfError(errno.ENOSPC, f"{reason}; the trace is truncated there")

    # Hindsight

    def keep_marks(self) -> None:
        """From now on, note when its samples, losses and throttlings fall."""
        self._event.history.marks = Marks(self._core.world)

    def past(self) -> Past:
        return past_of(self._present())

    # Waiting

    def poll(self) -> int:
        """poll(2)'s revents. As in Linux, this consumes the wake-up that it reports."""
        return self._present().waitq.poll()

    def revents(self) -> int:
        """What `poll` would say, with nothing consumed."""
        return self._present().waitq.revents()

    def add_waiter(self, waiter: Waiter) -> None:
        self._event.waitq.waiters += (waiter,)

    def remove_waiter(self, waiter: Waiter) -> None:
        waitq = self._event.waitq
        waitq.waiters = tuple(other for other in waitq.waiters if other != waiter)

    def send_signals_with(self, signaller: Signaller) -> None:
        self._event.waitq.signaller = signaller

    @property
    def wants_signals(self) -> bool:
        """Whether O_ASYNC or sigtrap is set."""
        return self._event.waitq.signals_overflows

    # Closing

    def release(self) -> None:
        """perf_event_release_kernel: its inherited copies go with it."""
        core, event = self._core, self._changing()
        del self._files[self]
        core.rings.release(event)
        for copy in event.family():
            core.membership.detach(copy)
            core.membership.free(copy)
        event.children.clear()
        event.waitq.wake()

"""The NMI watchdog: an early pinned cycles event on every CPU."""

import errno

from perffs.abi.attr import Attr
from perffs.abi.constants import TYPE_HARDWARE
from perffs.errors import PerfError
from perffs.kernel.core import Core
from perffs.kernel.event import Event
from perffs.kernel.syscalls.open import Target, init_event
from perffs.world.observer import Observer
from perffs.world.task import Cpu


class Watchdog(Observer):
    def __init__(self, core: Core) -> None:
        self.enabled = False
        self._core = core
        self._events: dict[Cpu, Event] = {}

    def set_enabled(self, enabled: bool) -> None:
        world = self._core.world
        if enabled:
            try:
                self._create(world.online()[0])
            except PerfError as error:
                reason = f"the watchdog needs a cycles event: {error.reason}"
                raise PerfError(errno.EOPNOTSUPP, reason, rule="proc_nmi_watchdog") from None
        self._core.time.before_change_everywhere()
        self.enabled = enabled
        for cpu in world.cpus:
            self.hotplugged(cpu)

    def _create(self, cpu: Cpu) -> Event:
        """hardlockup_detector_event_create."""
        event = init_event(self._core, Attr(type=TYPE_HARDWARE, pinned=1), Target(cpu.index))
        event.name = "nmi_watchdog"
        return event

    def hotplugged(self, cpu: Cpu) -> None:
        membership = self._core.membership
        wanted = self.enabled and cpu.online
        if wanted and cpu not in self._events:
            try:
                self._events[cpu] = self._create(cpu)
            except PerfError as error:
                self._core.world.log(f"NMI watchdog: disabled on CPU {cpu.index}: {error.reason}")
                return
            membership.install(self._events[cpu], enabled=True, internal=True)
        elif not wanted and (event := self._events.pop(cpu, None)):
            membership.detach(event)
            membership.free(event)

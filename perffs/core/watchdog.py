"""The NMI watchdog: an early pinned cycles event on every CPU."""

import errno

from perffs.abi.attr import Attr
from perffs.abi.constants import TYPE_HARDWARE
from perffs.core import opening
from perffs.core.event import Event
from perffs.core.state import CoreState
from perffs.errors import PerfError
from perffs.world.observer import Observer
from perffs.world.task import Cpu


class Watchdog(Observer):
    def __init__(self, state: CoreState) -> None:
        self.state = state
        self.enabled = False
        self._events: dict[Cpu, Event] = {}

    def set_enabled(self, enabled: bool) -> None:
        if enabled:
            try:
                self._prepare(self.state.world.online()[0])
            except PerfError as error:
                reason = f"the watchdog needs a cycles event: {error.reason}"
                raise PerfError(errno.EOPNOTSUPP, reason) from None
        self.state.touch_all()
        self.enabled = enabled
        for cpu in self.state.world.cpus:
            self.hotplugged(cpu)

    def _prepare(self, cpu: Cpu) -> Event:
        event = Event(Attr(type=TYPE_HARDWARE, pinned=1), cpu.index)
        event.name = "nmi_watchdog"
        opening.find_pmu(self.state, event)
        return event

    def hotplugged(self, cpu: Cpu) -> None:
        if self.enabled and cpu.online and cpu not in self._events:
            try:
                self._events[cpu] = self._prepare(cpu)
            except PerfError as error:
                self.state.world.log(f"NMI watchdog: disabled on CPU {cpu.index}: {error.reason}")
                return
            self.state.install(self._events[cpu], enabled=True, internal=True)
        elif not (self.enabled and cpu.online) and (event := self._events.pop(cpu, None)):
            self.state.detach(event)
            event.pmu.closed(event)

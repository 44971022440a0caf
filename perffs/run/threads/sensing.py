"""Keeping the sensor that a thread's events need, or doing without where the host has none."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perffs.run.threads.needs import Wants
from perffs.run.threads.sensors import Item, Mapped, Named, Sensor, Switch
from perffs.run.threads.switches import SwitchFilter

if TYPE_CHECKING:
    from perffs.run.threads.thread import Thread

NOTHING = Wants()


class Sensing:
    def __init__(self, thread: Thread) -> None:
        self.wants = NOTHING  # what was last asked of the host
        self.sensor: Sensor | None = None
        self.switches: SwitchFilter | None = None
        self.in_exec = False  # by the sensor's account, and ptrace has yet to report it
        self._thread = thread

    @property
    def sees_mappings(self) -> bool:
        return self.sensor is not None and (self.wants.code or self.wants.data)

    @property
    def sees_names(self) -> bool:
        return self.sensor is not None and self.wants.names

    @property
    def samples_by_ptrace(self) -> bool:
        return bool(self.wants.interval and self._thread.traced and not self.sensor)

    @property
    def held_switch(self) -> Switch | None:
        return self.switches.held if self.switches else None

    def ask_for(self, wants: Wants) -> None:
        """In place of what was asked for before. What has not been drained of that is lost."""
        if self.sensor:
            self.sensor.close()
        self.wants, self.sensor, self.switches = wants, None, None
        self.in_exec = False
        if wants == NOTHING:
            return
        try:
            self.sensor = Sensor(self._thread.task.tid, wants)
        except ProcessLookupError:
            return
        except OSError as error:
            self._do_without(wants, error)
            return
        if wants.switches:
            self.switches = SwitchFilter(self._thread.dispatcher.has_requests)

    def _do_without(self, wants: Wants, error: OSError) -> None:
        thread = self._thread
        if wants.interval:
            instead = "ptrace samples it" if thread.traced else "its samples have no true addresses"
            thread.world.log(
                f"{thread.task}: no event of the host ({error.strerror}), so {instead}"
            )
        if wants.switches:
            thread.lacks("real tasks have no SWITCH records in real time", error)
        if wants.faults:
            thread.lacks("samples of page faults have no addr", error)
        if wants.data:
            thread.lacks("data mappings are announced late, and short-lived ones never", error)

    def drain(self) -> list[Item]:
        """What the sensor has seen since the last time, and the kernel is to hear of."""
        items = self.sensor.drain() if self.sensor else []
        if self.switches:
            items = self.switches.true_ones(items)
        return [item for item in items if not self._is_part_of_exec(item)]

    def _is_part_of_exec(self, item: Item) -> bool:
        """The new program's name and mappings are announced at its ptrace stop instead."""
        if isinstance(item, Named) and item.by_exec:
            self.in_exec = True
            return True
        return self.in_exec and isinstance(item, Mapped)

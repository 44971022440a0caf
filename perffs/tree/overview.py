"""overview.json: all that `perffs top` shows, in one read that changes nothing."""

import msgspec

from perffs.kernel import EventFile
from perffs.report.overview import CpuOverview, EventOverview, Overview, PmuOverview
from perffs.text import readable
from perffs.tree.nodes import File
from perffs.tree.tree import Tree
from perffs.world.task import Cpu


def _cpu(tree: Tree, cpu: Cpu) -> CpuOverview:
    if not cpu.online:
        return CpuOverview(cpu.index, "offline", [])
    task = tree.kernel.cpu_status(cpu).current
    pmus = [
        PmuOverview(
            pmu.name, pmu.num_counters, [readable(f"{counter}:{one}") for counter, one in held]
        )
        for pmu, held in tree.kernel.counter_holders(cpu)
        if held or pmu.core
    ]
    name = "idle" if task is cpu.idle else readable(f"{task.comm}/{task.tid}")
    return CpuOverview(cpu.index, name, pmus)


def _event(name: str, file: EventFile) -> EventOverview:
    status, ring = file.status(), file.ring()
    time_enabled, time_running = file.times()
    return EventOverview(
        id=file.id,
        name=readable(name),
        event=file.perf_name,
        state=status.state,
        cpu=file.current_cpu.index,
        counter=status.counter,
        time_enabled=time_enabled,
        time_running=time_running,
        ring_fill=ring.unread_at_most / status.ring.size if ring and status.ring.size else None,
        lost=status.lost,
        why=status.why and readable(status.why),
    )


def overview_file(tree: Tree) -> File:
    def show() -> bytes:
        world = tree.world
        overview = Overview(
            machine=readable(world.machine.name),
            time=world.now,
            clock="realtime" if tree.clock.realtime else "manual",
            cpus=[_cpu(tree, cpu) for cpu in world.cpus],
            events=[_event(name, slot.file) for name, slot in tree.slots.items() if slot.file],
        )
        return msgspec.json.encode(overview) + b"\n"

    def size(must: bool) -> int | None:
        return len(show()) if must or not tree.clock.realtime else None

    return File(show, size=size)

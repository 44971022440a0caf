"""The top of the tree."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from perffs import limits
from perffs.core.faults import Fault, parse_fault
from perffs.core.pmu import DeviceFile
from perffs.core.timeline import chrome_trace
from perffs.pmu.registry import device_files
from perffs.text import key_values
from perffs.tree.clock import clock_dir
from perffs.tree.events import RINGS, events_dir, rings_dir
from perffs.tree.kernel import Kernel
from perffs.tree.nodes import Content, Dir, File, ListFile
from perffs.tree.proc import proc_dir
from perffs.tree.symfs import symfs_dir
from perffs.tree.sys import sys_dir
from perffs.tree.tasks import spawn_file, tasks_dir

README = """\
perffs: a simulated Linux perf core. Try this, here:

  mkdir events/c                              make a slot
  echo 'cycles pid=4242' > events/c/open      perf_event_open; ls tasks shows the pids
  cat events/c/count                          value, time enabled, time running
  cat events/c/status                         its state, and why it is not counting
  cat events/c/error                          why the last request was refused
  rmdir events/c                              close it

  sys/ proc/      PMUs, CPUs and sysctls, laid out as in /sys and /proc
  clock/          now; mode (manual or realtime); advance takes 250ms, 2s or 1h
  tasks/TID/      comm maps rates stacks modes cpu cgroup status, and in ctl/:
                  fork clone exec exit mmap sleep wake unshare
  events/NAME/    open error attr id status count truth read records perf.data inject,
                  ring (reading it consumes), and in ctl/: enable disable reset refresh
                  period set_output pause_output emit_sideband
  hw/             who holds each counter, and other device state
  perfmon/        on ia64 alone, in place of events/: create, contexts/PID/, sessions, buffers
  symfs/          for: perf report --symfs symfs -i events/NAME/perf.data
  spawn           takes a scenario's [[task]] table as a line of JSON
  faults          refusals on demand: call=open errno=EBUSY pmu=cpu skip=2 times=1
  journal         every change so far, as a scenario that replays it
  timeline.json   who held which counter when, for ui.perfetto.dev
  log stats error kernel messages; the work done; the last refusal anywhere
"""


def faults_file(kernel: Kernel) -> ListFile:
    faults = kernel.core.shared.faults
    pmus = [spec.name for spec in kernel.world.machine.pmu]

    def apply(rules: Sequence[Fault], replace: bool) -> None:
        wanted = [*(() if replace else faults.rules), *rules]
        limits.check(len(wanted), limits.FAULTS, "fault rules")
        kernel.core.state.touch_all()
        faults.rules = wanted

    return ListFile(lambda: faults.rules, lambda text: parse_fault(text, pmus), apply)


def _sync_all(kernel: Kernel) -> None:
    for cpu in kernel.world.cpus:
        kernel.core.state.sync(cpu)


def _up_to_date(kernel: Kernel, show: Callable[[], Content]) -> Callable[[], Content]:
    def synced() -> Content:
        _sync_all(kernel)
        return show()

    return synced


def _timeline(kernel: Kernel) -> bytes:
    _sync_all(kernel)
    timelines = [engine.scheduler.timeline for engine in kernel.core.state.engines]
    return msgspec.json.encode(chrome_trace(timelines, kernel.world.now)) + b"\n"


def _stats(kernel: Kernel) -> str:
    counts = {"tasks": len(kernel.world.tasks), "slots": len(kernel.slots)}
    return key_values(counts | msgspec.structs.asdict(kernel.core.shared.stats))


def _device_file(kernel: Kernel, file: DeviceFile) -> File:
    return File(file.show and _up_to_date(kernel, file.show), file.store, sized=True)


def root_dir(kernel: Kernel) -> Dir:
    world = kernel.world
    root = Dir(
        {
            "README": File(README),
            "sys": sys_dir(kernel),
            "proc": proc_dir(kernel),
            "clock": clock_dir(kernel),
            "tasks": tasks_dir(kernel),
            "events": events_dir(kernel),
            RINGS: rings_dir(kernel),
            "hw": Dir(),
            "symfs": symfs_dir(world),
            "spawn": spawn_file(kernel),
            "faults": faults_file(kernel),
            "journal": File(lambda: kernel.journal(), sized=True),
            "timeline.json": File(
                partial(_timeline, kernel),
                size=lambda must: len(_timeline(kernel)) if must else None,
            ),
            "log": File(lambda: "".join(f"{text}\n" for text in world.messages), sized=True),
            "stats": File(lambda: _stats(kernel)),
            "error": File(lambda: kernel.error, sized=True),
        },
        scope=kernel,
    )
    for path, file in device_files(kernel.core).items():
        root.graft(path, _device_file(kernel, file))
    return root

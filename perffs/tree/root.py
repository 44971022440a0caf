"""The top of the tree."""

from functools import lru_cache, partial

import msgspec

from perffs.kernel import Kernel
from perffs.pmu.base import DeviceFile
from perffs.pmu.registry import device_files
from perffs.text import key_values
from perffs.tree.clock import clock_dir
from perffs.tree.events import RINGS, events_dir, rings_dir
from perffs.tree.faults import faults_file
from perffs.tree.linux.kernfs import in_sysfs_order
from perffs.tree.linux.proc import proc_dir
from perffs.tree.linux.sys import sys_dir
from perffs.tree.nodes import Dir, File
from perffs.tree.overview import overview_file
from perffs.tree.steering import programs_dir, rivals_file
from perffs.tree.symfs import symfs_dir
from perffs.tree.tasks import spawn_file, tasks_dir
from perffs.tree.tree import Tree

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
  tasks/TID/      comm maps rates stacks branches accesses modes cpu cgroup status,
                  and in ctl/: fork clone exec exit mmap sleep wake unshare
  events/NAME/    open error attr id status count truth read records perf.data inject,
                  ring and aux (reading them consumes), and in ctl/: enable disable reset
                  refresh period set_output pause_output emit_sideband straddle
                  trace filter
  hw/             who holds each counter, and other device state
  perfmon/        on ia64 alone, in place of events/: create, contexts/PID/, sessions, buffers
  symfs/          for: perf report --symfs symfs -i events/NAME/perf.data
  spawn           takes a scenario's [[task]] table as a line of JSON
  faults          refusals on demand: call=open errno=EBUSY pmu=cpu skip=2 times=1
  rivals          other tools that take counters: pinned cpu=0 counters=2, or flexible
  programs/cpu    moves every real task, and places those that start later
  overview.json   what perffs top shows
  journal         every change so far, as a scenario that replays it
  timeline.json   who held which counter when, for ui.perfetto.dev
  log stats error kernel messages; the work done; the last refusal anywhere
"""


def _timeline_file(tree: Tree) -> File:
    """Finding its size means writing it all, so that is done once for each moment."""

    def show() -> bytes:
        return msgspec.json.encode(tree.kernel.timeline()) + b"\n"

    size_at = lru_cache(maxsize=1)(lambda moment: len(show()))

    def size(must: bool) -> int | None:
        if must or not tree.clock.realtime:
            return size_at((tree.world.now, tree.kernel.generation))
        return None

    return File(show, size=size)


def _stats(tree: Tree) -> str:
    counts = {"tasks": len(tree.world.tasks), "slots": len(tree.slots)}
    return key_values(counts | tree.kernel.stats())


def _device_file(kernel: Kernel, file: DeviceFile) -> File:
    show = partial(kernel.show_device, file.show) if file.show else None
    store = partial(kernel.store_device, file.store) if file.store else None
    return File(show, store, sized=True)


def root_dir(tree: Tree) -> Dir:
    world, log = tree.world, tree.world.messages
    sys = sys_dir(tree)
    root = Dir(
        {
            "README": File(README),
            "sys": sys,
            "proc": proc_dir(tree),
            "clock": clock_dir(tree),
            "tasks": tasks_dir(tree),
            "events": events_dir(tree),
            RINGS: rings_dir(tree),
            "hw": Dir(),
            "symfs": symfs_dir(world),
            "spawn": spawn_file(tree),
            "faults": faults_file(tree.kernel),
            "rivals": rivals_file(tree.kernel),
            "programs": programs_dir(tree),
            "overview.json": overview_file(tree),
            "journal": File(tree.journal, sized=True),
            "timeline.json": _timeline_file(tree),
            "log": File(log.content, sized=True, grows=True, dropped=lambda: log.dropped),
            "stats": File(lambda: _stats(tree)),
            "error": File(lambda: tree.error, sized=True),
        },
        scope=tree,
    )
    for path, file in device_files(world, tree.drivers).items():
        root.graft(path, _device_file(tree.kernel, file))
    root.graft("sys", in_sysfs_order(sys))
    return root

"""A scenario that gives the same profile as a recorded one.

A simulated task never changes its pace, so each thread becomes one that runs all the time, at its
average rate over the recording. That keeps the proportions between threads and between functions.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from perffs import limits
from perffs.abi import arch as architectures
from perffs.abi.names import CLOCKS, GENERIC_NAMES, WITHOUT_RATE, generic_event
from perffs.config import machine
from perffs.config.capture.facts import nearest_machine
from perffs.config.capture.source import Folder
from perffs.config.importing import scenario_text
from perffs.config.importing.perf_data import Exec, Fork, Frame, Mmap, PerfData, Record, Sample
from perffs.errors import StartError
from perffs.text import NS_PER_S, ONE, plain_number

Table = dict[str, Any]

_UNKNOWN = "[unknown]"
_KERNEL_HALF = 1 << 63
_MACHINE_OF_FAMILY = {"arm": "arm-neoverse", "power": "power9", "s390": "s390-z16"}


@dataclass
class _Thread:
    comm: str = ""
    # For each event, the sum of the periods that ended in each folded stack.
    stacks: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


@dataclass
class _Process:
    parent: int | None = None
    maps: dict[str, Mmap] = field(default_factory=dict)  # by line, in the order of the records
    threads: dict[int, _Thread] = field(default_factory=lambda: defaultdict(_Thread))


class _Profile:
    def __init__(self, records: Iterable[Record], progress: Callable[[], None]) -> None:
        self.processes: dict[int, _Process] = defaultdict(_Process)
        self.samples: Counter[str] = Counter()  # by event
        self._first = self._last = 0
        for record in records:
            match record:
                case Sample() if 0 < record.pid <= limits.PID and 0 < record.tid <= limits.PID:
                    self._add(record)  # which leaves out the idle task
                    progress()
                case Mmap():
                    self.processes[record.pid].maps[record.line] = record
                case Fork(pid, parent) if pid != parent:
                    self.processes[pid].parent = parent
                    self.processes[pid].maps = dict(self.processes[parent].maps)
                case Exec(pid):
                    self.processes[pid].maps = {}

    def _add(self, sample: Sample) -> None:
        event = _plain_name(sample.event)
        self.samples[event] += 1
        thread = self.processes[sample.pid].threads[sample.tid]
        thread.comm = sample.comm
        thread.stacks[event][_folded(sample.frames)] += sample.period
        if sample.time:
            self._first = min(self._first or sample.time, sample.time)
            self._last = max(self._last, sample.time)

    @property
    def duration(self) -> int:
        """In ns. Samples that have no times, or all the same one, are taken to span a second."""
        return (self._last - self._first) or NS_PER_S


def _plain_name(event: str) -> str:
    """`cycles`, for cpu-cycles:u, cpu_core/cycles/P and cycles/period=1000/."""
    for word in event.replace(":", "/").replace(",", "/").split("/"):
        if generic := generic_event(word):
            return GENERIC_NAMES[generic]
    return event


def _folded(frames: list[Frame]) -> str:
    names = []
    for depth, (ip, symbol, file) in enumerate(frames[: limits.STACK_DEPTH]):
        # Lumped together, the addresses that have no name could pass for the top function.
        name = f"0x{ip}" if symbol == _UNKNOWN and depth == 0 else symbol.replace(";", ":")
        in_kernel = file.startswith("[kernel") or int(ip, 16) >= _KERNEL_HALF
        names.append(f"{name}_[k]" if in_kernel else name)
    return ";".join(reversed(names)) or _UNKNOWN


def _machine_name(header: dict[str, str]) -> str:
    family = architectures.named(header.get("arch", "")).family
    if family in _MACHINE_OF_FAMILY:
        return _MACHINE_OF_FAMILY[family]
    pmus = [pair.partition("=")[0].strip() for pair in header.get("pmu mappings", "").split(",")]
    vendor = header.get("cpuid", "").replace("-", ",").partition(",")[0]
    folders = [Folder(pmu, {}, []) for pmu in pmus]
    name: str = nearest_machine(folders, {"vendor_id": vendor})["name"]
    return "intel-skylake" if name == machine.DEFAULT and vendor == "GenuineIntel" else name


def _has_a_rate(event: str) -> bool:
    return generic_event(event) is not None and event not in WITHOUT_RATE


def _renumber_reused_tids(processes: dict[int, _Process]) -> None:
    """Ids wrap around in a long recording, but a scenario's threads all exist at once."""
    recorded = {tid for process in processes.values() for tid in process.threads} | {*processes}
    unused = (tid for tid in range(1, limits.PID + 1) if tid not in recorded)
    taken = set(processes)
    for pid, process in processes.items():
        reused = [tid for tid in process.threads if tid in taken and tid != pid]
        for tid in reused:
            process.threads[next(unused)] = process.threads.pop(tid)
        taken.update(process.threads)


class _Writer:
    """Deals the threads out to the CPUs in turn, and writes their tables."""

    def __init__(self, profile: _Profile, cpus: int) -> None:
        self._profile = profile
        self.main_event = profile.samples.most_common(1)[0][0]
        self.processes = {
            pid: process for pid, process in profile.processes.items() if process.threads
        }
        _renumber_reused_tids(self.processes)
        threads = {
            tid: thread
            for process in self.processes.values()
            for tid, thread in process.threads.items()
        }
        self._busiest = max(thread.stacks[self.main_event].total() for thread in threads.values())
        self._cpu_of = {tid: index % cpus for index, tid in enumerate(threads)}
        self._threads_on = Counter(self._cpu_of.values())
        self._cycles_a_second = machine.default_rates()["cycles"] // ONE

    def process(self, pid: int) -> Table:
        process = self.processes[pid]
        others = [tid for tid in process.threads if tid != pid]
        table: Table = {"pid": pid}
        if process.parent is not None:
            table["ppid"] = process.parent
        if pid in process.threads:
            table |= self._thread(pid, process.threads[pid])
        else:  # its first thread was never sampled, but a process must have one
            table |= {"comm": process.threads[others[0]].comm, "sleeping": True}
        if process.maps:
            table["maps"] = list(process.maps)
        if build_ids := {one.name: one.build_id for one in process.maps.values() if one.build_id}:
            table["build_ids"] = build_ids
        if others:
            table["threads"] = [
                {"tid": tid, "sleeping": False, **self._thread(tid, process.threads[tid])}
                for tid in others
            ]
        return table

    def _thread(self, tid: int, thread: _Thread) -> Table:
        cpu = self._cpu_of[tid]
        # Threads on one CPU take turns, so each must go that much faster when it has its turn.
        per_second = self._threads_on[cpu] * NS_PER_S / self._profile.duration
        totals = {event: thread.stacks[event].total() for event in self._profile.samples}
        rates = {event: total for event, total in totals.items() if _has_a_rate(event)}
        if "cycles" not in rates:
            rates["cycles"] = self._as_cycles(totals[self.main_event])
        stacks = thread.stacks[self.main_event] or max(thread.stacks.values(), key=Counter.total)
        return {
            "comm": thread.comm,
            "cpu": cpu,
            "rates": {
                event: min(round(total * per_second, 3), limits.RATE)
                for event, total in rates.items()
            },
            "stacks": [f"{stack} {weight}" for stack, weight in stacks.most_common(limits.STACKS)],
        }

    def _as_cycles(self, amount: int) -> int:
        """`cycles` is what perf records by default, so it is given the main event's proportions."""
        if self.main_event in CLOCKS:
            return amount * self._cycles_a_second // NS_PER_S
        whole_recording = self._cycles_a_second * self._profile.duration // NS_PER_S
        return amount * whole_recording // max(1, self._busiest)


def scenario_of(data: PerfData, progress: Callable[[], None] = lambda: None) -> str:
    """The text of a scenario. `progress` is called for each sample."""
    header = data.header()
    profile = _Profile(data.records(), progress)
    if not profile.samples:
        raise StartError(f"{data.path}: the file has no samples of any task")
    threads = sum(len({pid, *one.threads}) for pid, one in profile.processes.items() if one.threads)
    if threads > limits.TASKS:
        raise StartError(f"{data.path}: its {threads} threads are past the limit of {limits.TASKS}")
    scenario: Table = {"machine": _machine_name(header)}
    if available := plain_number(header.get("nrcpus avail", "")):
        scenario["cpus"] = min(available, limits.CPUS)
    cpus = scenario.get("cpus") or machine.load(machine.find(scenario["machine"])).topology.cpus
    writer = _Writer(profile, cpus)
    scenario["task"] = [writer.process(pid) for pid in writer.processes]
    notes = [
        f"Written by perffs import, from {profile.samples.total()} samples over"
        f" {profile.duration / NS_PER_S:.3f} s. The stacks are weighted by {writer.main_event}, and"
        " each thread runs all the time at its average rates.",
        f"The machine is the built-in one nearest to {header.get('cpudesc', 'an unnamed CPU')}.",
    ]
    return scenario_text(notes, scenario)

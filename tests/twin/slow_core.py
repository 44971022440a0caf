"""A naive perf core: it visits every event at every step, and skips nothing.

Agreeing with it proves that perffs's short cuts change no result. Those are lazy time, runs of
overflows, batches, counted losses, leaps, and the passes that are left out.

It does not prove that perffs follows Linux. The two share no code, and only the addresses of a
task's stacks are borrowed, but both were written from the same reading of the kernel, so a rule
that was misread is wrong in both. The probes that run on a real kernel check that. Nor does it
cover what it lacks: the drivers other than one x86 core PMU, most refusals, most sideband
records, faults, --step and real tasks.
"""

import itertools
import math
import struct
from dataclasses import dataclass, field
from fractions import Fraction

from tests.twin import slow_ring
from tests.twin.slow_ring import identity, record, splitmix

MS = 1_000_000
TICK = 4 * MS
COUNTERS = 3
HARDWARE = {"cycles": (0, 1, 2), "instructions": (0, 1, 2), "branch-misses": (0,)}
EXIT, ERROR, OFF, INACTIVE, ACTIVE = range(-3, 2)
STATE_NAMES = {EXIT: "EXIT", ERROR: "ERROR", OFF: "OFF", INACTIVE: "INACTIVE", ACTIVE: "ACTIVE"}
CONTEXT_KERNEL, CONTEXT_USER = 2**64 - 128, 2**64 - 512


@dataclass(eq=False)
class Task:
    tid: int
    cpu: int
    rates: dict = field(default_factory=dict)  # per second
    kernel: Fraction = Fraction(0)
    cgroup: str = "/"
    ppid: int = 1
    choices: dict = field(default_factory=dict)  # exclude_kernel -> where its samples land
    alive: bool = True
    pid = property(lambda self: self.tid)


@dataclass(eq=False)
class Event:
    kind: str
    task: Task | None
    cpu: int
    cgroup: str | None = None
    pinned: bool = False
    exclusive: bool = False
    inherit: bool = False
    exclude_kernel: bool = False
    on_exec: bool = False
    tracks_tasks: bool = False
    callchain: bool = False
    wakeup_events: int = 0
    period: int = 0
    frequency: int = 0

    def __post_init__(self):
        self.leader = self.root = self
        self.hardware = self.in_hardware = self.kind in HARDWARE
        self.state, self.attached = OFF, True
        self.count = self.truth = self.since_tick = Fraction(0)
        self.enabled = self.running = self.lost = self.overflows = self.budget = 0
        self.exited = [0, 0, 0, 0]
        self.ring, self.last_overflow = None, None
        self.throttled, self.interrupts = False, 0
        self.period = 1 if self.frequency else self.period
        self.reload()

    def reload(self):
        self.left = self.loaded = self.period


def assignable(events):
    used = set()
    for allowed in sorted((HARDWARE[event.kind] for event in events), key=len):
        free = [counter for counter in allowed if counter not in used]
        if not free:
            return False
        used.add(free[0])
    return True


class SlowCore:
    def __init__(self, cpus, mux_interval, samples_per_tick):
        self.now, self.mux_interval, self.limit = 0, mux_interval, samples_per_tick
        self.online = [True] * cpus
        self.queues = [[] for _ in range(cpus)]
        self.idle = [Task(0, cpu, kernel=Fraction(1)) for cpu in range(cpus)]
        self.current = list(self.idle)
        self.tasks, self.events = [], []
        self.marked = set()  # contexts: a CPU's number, or a task
        self._ids, self._stamps = itertools.count(1), itertools.count(1)

    # Looking things up, always by a scan

    def group(self, event):
        return [one for one in self.events if one.leader is event.leader]

    def family(self, event):
        return [one for one in self.events if one.root is event]

    def cpu_of(self, event):
        return event.task.cpu if event.task else event.cpu

    def context_runs(self, event):
        running = self.current[self.cpu_of(event)]
        if event.cgroup:
            return f"{running.cgroup}/".startswith(event.cgroup.rstrip("/") + "/")
        return event.task in (None, running)

    def matches(self, event):
        return event.attached and self.context_runs(event) and event.cpu in (-1, self.cpu_of(event))

    def leaders(self, cpu, hardware, number):
        """The groups of one of the four passes, in queue order."""
        pinned, of_task = number < 2, number % 2 == 1
        chosen = [
            event
            for event in self.events
            if event.leader is event
            and event.attached
            and (self.cpu_of(event), event.in_hardware) == (cpu, hardware)
            and (event.pinned, event.task is not None) == (pinned, of_task)
        ]
        return sorted(chosen, key=lambda event: event.position)

    def rate(self, event):
        task = self.current[self.cpu_of(event)]
        if event.kind == "task-clock":
            return Fraction(1)
        share = 1 - task.kernel if event.exclude_kernel else 1
        return Fraction(task.rates.get(event.kind, 0)) * share / 10**9

    def sample_rate(self, event):
        if event.state != ACTIVE or not event.period or event.throttled:
            return 0
        if event.kind == "task-clock" and event.exclude_kernel:
            return 1 - self.current[self.cpu_of(event)].kernel
        return self.rate(event)

    # Placement

    def take_off(self, event):
        for one in self.group(event) if event.leader is event else [event]:
            one.state = min(one.state, INACTIVE)

    def redo(self, cpu, hardware, first):
        contexts = [cpu, self.current[cpu]] * 2
        for number in range(first, 4):
            for leader in self.leaders(cpu, hardware, number):
                self.take_off(leader)
            if hardware and number >= 2:
                self.marked.discard(contexts[number])
        for number in range(first, 4):
            failed = False
            for leader in self.leaders(cpu, hardware, number):
                if leader.state == INACTIVE and self.matches(leader):
                    failed = failed or not self.place(leader, cpu, number)
                    if failed and leader.pinned:
                        leader.state = ERROR
                    elif failed:
                        self.marked.add(contexts[number])

    def place(self, leader, cpu, number):
        members = [one for one in self.group(leader) if one.state == INACTIVE]
        if leader.in_hardware:
            on = [e for e in self.events if e.state == ACTIVE and self.cpu_of(e) == cpu]
            if any(one.exclusive and one.in_hardware and one.leader is one for one in on):
                return False
            if leader.exclusive and set(on) & set(self.leaders(cpu, True, number)):
                return False
            if not assignable([one for one in on + members if one.hardware]):
                return False
        leader.placed = next(self._stamps)
        for member in members:
            member.state = ACTIVE
            self.unthrottle(member)
        return True

    def pass_of(self, event):
        return (0 if event.leader.pinned else 2) + (event.task is not None)

    def admit(self, event):
        if self.context_runs(event):
            self.redo(self.cpu_of(event), event.leader.in_hardware, self.pass_of(event))

    def rotate(self, cpu):
        first = None
        for number, context in ((3, self.current[cpu]), (2, cpu)):
            if context in self.marked:
                first = number
                groups = [one for one in self.leaders(cpu, True, number) if self.matches(one)]
                active = sorted((g for g in groups if g.state == ACTIVE), key=lambda g: g.placed)
                groups.sort(key=lambda g: (g.cpu != -1, len(g.cgroup or "")))
                for chosen in (active or groups)[:1]:
                    chosen.position = next(self._stamps)
        if first:
            self.redo(cpu, True, first)

    def dispatch(self, cpu):
        previous, task = self.current[cpu], (self.queues[cpu] or [self.idle[cpu]])[0]
        if task is previous:
            return
        for event in self.events:
            here = self.cpu_of(event) == cpu and self.matches(event)
            if here and event.kind == "context-switches" and not event.exclude_kernel:
                event.count += event.state == ACTIVE
                event.truth += min(event.state, event.leader.state) >= INACTIVE
        for event in self.events:
            if event.task is previous:
                self.take_off(event)
        self.marked.discard(previous)
        self.current[cpu] = Task(0, cpu, cgroup=task.cgroup) if task.tid else task
        if previous.cgroup != task.cgroup:
            self.follow_cgroup(cpu, task)
        self.current[cpu] = task
        pinned = any(e.task is task for hw in (True, False) for e in self.leaders(cpu, hw, 1))
        for hardware in (True, False):
            self.redo(cpu, hardware, 1 if pinned else 3)

    def follow_cgroup(self, cpu, task):
        self.writer = task
        for hardware in (True, False):
            if any(e.cgroup for n in (0, 2) for e in self.leaders(cpu, hardware, n)):
                self.redo(cpu, hardware, 0)
        self.writer = None

    writer = None  # the task that is being switched in, before its own events are

    # Time

    def advance(self, duration):
        end = self.now + duration
        while self.now < end:
            rates = {event: self.sample_rate(event) for event in self.events}
            overflows = [math.ceil(event.left / rate) for event, rate in rates.items() if rate]
            self.flow(min(end - self.now, MS - self.now % MS, *overflows), rates)
            for event in sorted(self.events, key=lambda event: (self.cpu_of(event), event.id)):
                event.spent = False
                while event.period and event.left <= 0:
                    self.overflow(event)
            for event in [event for event in self.events if event.spent]:
                self.disable(event)
            for cpu in range(len(self.queues)) if self.now % TICK == 0 else ():
                self.tick(cpu)
            for cpu in range(len(self.queues)) if self.now % self.mux_interval == 0 else ():
                self.rotate(cpu)

    def flow(self, elapsed, sample_rates):
        self.now += elapsed
        for event in self.events:
            if not event.attached or not self.context_runs(event):
                continue
            counted = self.rate(event) * elapsed if self.matches(event) else 0
            if min(event.state, event.leader.state) >= INACTIVE:
                event.enabled += elapsed
                event.truth += counted
            elif event.leader.state == ERROR and event.state != OFF:
                event.truth += counted
            if event.state == ACTIVE:
                event.running += elapsed
                event.count += 0 if event.throttled and event.hardware else counted
                event.left -= sample_rates[event] * elapsed
                event.since_tick += sample_rates[event] * elapsed

    def tick(self, cpu):
        for event in self.events:
            if self.cpu_of(event) == cpu and event.state == ACTIVE:
                self.unthrottle(event)
                if event.frequency and (counted := math.floor(event.since_tick)):
                    event.since_tick -= counted
                    self.adjust(event, counted, TICK)
                    if event.left > 8 * event.period:
                        event.reload()
        for event in self.events:
            event.interrupts = 0 if self.cpu_of(event) == cpu else event.interrupts
        if len(self.queues[cpu]) > 1:
            self.queues[cpu].append(self.queues[cpu].pop(0))
            self.dispatch(cpu)

    # Sampling

    def adjust(self, event, counted, elapsed):
        gap = Fraction(counted * 10**9 // (elapsed * event.frequency) - event.period, 8)
        event.period = max(1, event.period + (math.ceil(gap) if gap > 0 else math.floor(gap)))

    def overflow(self, event):
        task = self.current[self.cpu_of(event)]
        event.interrupts += 1
        if event.interrupts >= self.limit:
            event.throttled = True
            self.log_throttle(event, slow_ring.THROTTLE)
        choices = task.choices[event.exclude_kernel]
        hashed = splitmix(splitmix(splitmix(0, 1), event.id), event.overflows)
        at = choices.locations[sum(bound <= hashed for bound in choices.bounds)]
        body = identity(event, task, self.now) + struct.pack("<Q", event.loaded)
        if event.callchain:
            chain = [CONTEXT_KERNEL, *at.kernel_frames] if at.kernel_frames else []
            chain += [CONTEXT_USER, *at.user_frames] if at.user_frames else []
            body += struct.pack(f"<{1 + len(chain)}Q", len(chain), *chain)
        ring = event.root.ring
        sample = record(slow_ring.SAMPLE, at.mode, body)
        if ring and ring.offer(event, sample, identity(event, task, self.now)):
            ring.count_sample(event.wakeup_events)
        event.overflows += 1
        if event.frequency:
            before, event.last_overflow = event.last_overflow, self.now
            if before is not None and 0 < self.now - before < 2 * TICK:
                self.adjust(event, event.loaded, self.now - before)
        event.left += event.period
        event.loaded = event.period
        if event.budget:
            event.budget -= 1
            event.spent = not event.budget
        if event.throttled or event.spent:
            event.reload()

    def emit(self, event, kind, body, task):
        if event.root.ring:
            trailer = identity(event, task, self.now)
            event.root.ring.offer(event, record(kind, 0, body + trailer), trailer)

    def log_throttle(self, event, kind):
        body = struct.pack("<QQQ", self.now, event.root.id, event.id)
        self.emit(event, kind, body, self.writer or self.current[self.cpu_of(event)])

    def unthrottle(self, event):
        if event.throttled:
            event.throttled, event.interrupts = False, 0
            self.log_throttle(event, slow_ring.UNTHROTTLE)

    # Calls

    def install(self, event, enabled, leader=None, internal=False):
        event.id = 0 if internal else next(self._ids)
        event.position = 0 if internal else next(self._stamps)
        if leader and event.hardware and not leader.in_hardware:
            self.take_off(leader)
            leader.in_hardware, leader.position = True, next(self._stamps)
            if leader.state == INACTIVE:
                self.admit(leader)
        event.leader = leader or event
        self.events.append(event)
        event.state = INACTIVE if enabled else OFF
        context = [e for e in self.events if e.attached and e.task is event.task]
        context = [e for e in context if e.task or e.cpu == event.cpu]
        if min(event.state, event.leader.state) >= INACTIVE or context == [event]:
            self.admit(event)

    def enable(self, event):
        if event.state < INACTIVE and event.attached:
            event.state = INACTIVE
            if self.matches(event) and (event.leader is event or event.leader.state == ACTIVE):
                self.admit(event)

    def disable(self, event):
        if event.state >= INACTIVE:
            self.take_off(event)
            event.state = OFF

    def detach(self, event):
        if event.attached:
            for orphan in self.group(event) if event.leader is event else ():
                orphan.leader, orphan.in_hardware = orphan, event.in_hardware
                orphan.position = orphan.placed = next(self._stamps)
            event.leader, event.state, event.attached = event, min(event.state, OFF), False
            if event.task and not any(e.task is event.task and e.attached for e in self.events):
                self.marked.discard(event.task)

    def close(self, event):
        for copy in self.family(event):
            self.detach(copy)
            self.events.remove(copy)

    def totals(self, event):
        rows = [(one.count, one.truth, one.enabled, one.running) for one in self.family(event)]
        return [math.floor(sum(column)) for column in zip(event.exited, *rows, strict=True)]

    # Tasks

    def announce(self, kind, subject, parent, running, cpu_wide):
        body = struct.pack("<IIIIQ", subject.pid, parent, subject.tid, parent, self.now)
        for event in reversed(self.events):
            if event.tracks_tasks and event.state >= INACTIVE and (event.task is None) == cpu_wide:
                inside = f"{running.cgroup}/".startswith((event.cgroup or "").rstrip("/") + "/")
                if event.task in (None, running) and event.cpu in (-1, running.cpu) and inside:
                    self.emit(event, kind, body, running)

    def wake(self, task):
        if task not in self.queues[task.cpu]:
            self.queues[task.cpu].append(task)
            self.dispatch(task.cpu)

    def sleep(self, task):
        if task in self.queues[task.cpu]:
            self.queues[task.cpu].remove(task)
            self.dispatch(task.cpu)

    def migrate(self, task, cpu):
        if cpu != task.cpu:
            runnable = task in self.queues[task.cpu]
            self.sleep(task)
            task.cpu = cpu
            if runnable:
                self.wake(task)

    def fork(self, parent, child):
        self.tasks.append(child)
        own = [e for e in self.events if e.task is parent and e.leader is e and e.inherit]
        for leader in sorted(own, key=lambda event: (not event.pinned, event.cpu, event.position)):
            first = None
            for event in self.group(leader):
                root = event.root
                copy = Event(**{name: getattr(root, name) for name in root.__dataclass_fields__})
                copy.task, copy.root, copy.period = child, root, root.period
                copy.reload()
                self.install(copy, event.state >= INACTIVE, first)
                first = first or copy
        for cpu_wide in (True, False):
            self.announce(slow_ring.FORK, child, parent.tid, parent, cpu_wide)
        self.wake(child)

    def exec(self, task):
        woken = [e for e in self.events if e.task is task and e.on_exec and e.state < INACTIVE]
        for event in self.events:
            event.on_exec = event.on_exec and event.task is not task
        for event in woken:
            event.state = INACTIVE
        for hardware in (True, False) if self.current[task.cpu] is task else ():
            passes = [self.pass_of(e) for e in woken if e.leader.in_hardware == hardware]
            if passes:
                self.redo(task.cpu, hardware, min(passes))

    def exit(self, task):
        self.announce(slow_ring.EXIT, task, task.ppid, task, cpu_wide=False)
        for event in [event for event in self.events if event.task is task]:
            event.state, event.attached = EXIT, False
            if event.root is not event:
                own = (event.count, event.truth, event.enabled, event.running)
                event.root.exited = [a + b for a, b in zip(event.root.exited, own, strict=True)]
                self.events.remove(event)
        self.announce(slow_ring.EXIT, task, task.ppid, task, cpu_wide=True)
        self.sleep(task)
        task.alive = False
        for other in self.tasks:
            other.ppid = 1 if other.ppid == task.tid else other.ppid

    def set_online(self, cpu, online):
        self.online[cpu] = online
        if not online:
            queued = list(self.queues[cpu])
            others = [t for t in self.tasks if t.cpu == cpu and t.alive and t not in queued]
            for task in queued + others:
                usable = [index for index, up in enumerate(self.online) if up]
                self.migrate(task, min(usable, key=lambda index: len(self.queues[index])))
            for event in self.events:
                if event.task is None and event.cpu == cpu:
                    self.detach(event)

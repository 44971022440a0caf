"""perffs against the slow twin, against itself with advances cut up, and against its journal."""

import errno
import select
from fractions import Fraction
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.support.machine import MS, InProcess, key_values
from tests.twin import slow_core
from tests.twin.slow_core import EXIT, OFF, STATE_NAMES, SlowCore
from tests.twin.slow_ring import SAMPLE_TYPE, SlowRing

CPUS = 3
MAX_SAMPLE_RATE = 10_000  # 40 a tick
STACKS = ["main;a 3", "main;b;c;d 2", "main 1"]
RATES = [
    {"cycles": "1e9", "instructions": "1234567890.5", "branch-misses": "7e6"},
    {"cycles": "333333333.33", "instructions": "0", "branch-misses": "1e9"},
    {"cycles": "3e9", "instructions": "2e9", "branch-misses": "999"},
]
KINDS = [*slow_core.HARDWARE, "cycles", "task-clock", "context-switches"]

index = st.integers(0, 1000)
cpus = st.integers(0, CPUS - 1)
rarely = st.sampled_from([False] * 5 + [True])
durations = st.one_of(
    st.integers(1, 12).map(lambda n: n * MS),
    st.integers(1, 9 * MS),
    st.integers(60 * MS, 260 * MS),
)


def pick(items, at):
    return items[at % len(items)]


class Twins(RuleBasedStateMachine):
    @initialize(
        mux_ms=st.sampled_from([4, 4, 1, 6]),
        watchdog=rarely,
        tasks=st.lists(
            st.tuples(cpus, st.sampled_from(RATES), st.sampled_from(["0", "0.25"])),
            min_size=2,
            max_size=4,
        ),
    )
    def boot(self, mux_ms, watchdog, tasks):
        self.options = {
            "machine": Path(__file__).with_name("machine.toml"),
            "set": [
                f"sys/devices/cpu/perf_event_mux_interval_ms={mux_ms}",
                f"proc/sys/kernel/perf_event_max_sample_rate={MAX_SAMPLE_RATE}",
                f"proc/sys/kernel/nmi_watchdog={int(watchdog)}",
            ],
        }
        self.whole, self.pieces = InProcess(**self.options), InProcess(**self.options)
        self.slow = SlowCore(CPUS, mux_ms * MS, MAX_SAMPLE_RATE // 250)
        self.slots = {}  # name -> the twin's event
        self.serial, self.watchdog = 100, watchdog
        for cpu, idle in enumerate(self.slow.idle):
            self.borrow_addresses(idle, self.whole.system.world.cpus[cpu].idle)
            self.start_watchdog(cpu)
        for at, (cpu, rates, kernel) in enumerate(tasks):
            cgroup = ["/", "/a", "/a/b"][at % 3]
            fields = {"rates": rates, "kernel": kernel, "stacks": STACKS, "cgroup": cgroup}
            self.both("spawn", at + 10, cpu=cpu, **fields)
            task = slow_core.Task(at + 10, cpu, rates, Fraction(kernel), cgroup)
            self.borrow_addresses(task, self.whole.system.world.tasks[task.tid])
            self.slow.tasks.append(task)
            self.slow.wake(task)

    def start_watchdog(self, cpu):
        if self.watchdog:
            self.slow.install(
                slow_core.Event("cycles", None, cpu, pinned=True), True, internal=True
            )

    def borrow_addresses(self, twin, task):
        twin.choices = {False: task.model.sites((2, 1, 5, 4)), True: task.model.sites((2, 5))}

    def both(self, verb, *arguments, **options):
        """Returns the errno, or 0."""
        codes = []
        for machine in (self.whole, self.pieces):
            try:
                getattr(machine, verb)(*arguments, **options)
                codes.append(0)
            except OSError as error:
                codes.append(error.errno)
            machine.kernel.check_invariants()
        assert codes[0] == codes[1]
        return codes[0]

    def write(self, path, value):
        assert self.both("write", path, value) == 0, self.whole.text("error")

    def live_tasks(self):
        return [task for task in self.slow.tasks if task.alive]

    def online(self):
        return [cpu for cpu in range(CPUS) if self.slow.online[cpu]]

    # Opening

    @rule(
        kinds=st.lists(st.sampled_from(KINDS), min_size=1, max_size=4),
        grouped=st.booleans(),
        where=st.sampled_from(["task", "task", "task", "task on cpu", "cpu", "cgroup"]),
        at=index,
        bits=st.fixed_dictionaries(
            dict.fromkeys(["pinned", "exclusive", "exclude_kernel", "on_exec", "disabled"], rarely)
            | dict.fromkeys(["inherit"], st.booleans())
        ),
    )
    def open_counters(self, kinds, grouped, where, at, bits):
        leader = None
        for kind in kinds:
            name = self.open(kind, where, at, bits, leader)
            if grouped and name and not leader:
                leader, bits = name, bits | {"pinned": False, "exclusive": False}

    @rule(
        kind=st.sampled_from(KINDS[:-1]),
        where=st.sampled_from(["task", "task on cpu", "cpu", "cgroup"]),
        at=index,
        bits=st.fixed_dictionaries(
            dict.fromkeys(["pinned", "exclude_kernel", "inherit", "disabled"], rarely)
            | dict.fromkeys(["tracks_tasks", "callchain"], st.booleans())
        ),
        period=st.sampled_from([0, 9_999, 110_000, 350_001, 1_000_000, 70_000_000]),
        wakeup_events=st.sampled_from([0, 0, 7]),
        ring=st.tuples(st.sampled_from([1, 1, 8]), rarely, rarely),
        shares=st.booleans(),
    )
    def open_sampler(self, kind, where, at, bits, period, wakeup_events, ring, shares):
        if kind == "task-clock":
            period = max(period, 350_001)  # the twin places software events more often
        bits = bits | {"period": period, "wakeup_events": wakeup_events}
        self.open(kind, where, at, bits | {"frequency": 0 if period else 1500}, None, ring, shares)

    def open(self, kind, where, at, bits, leader_name, ring=None, shares=False):
        bits = dict(bits)
        disabled, live = bits.pop("disabled"), self.live_tasks()
        task = pick(live, at) if live and where.startswith("task") else None
        cpu = -1 if task and where == "task" else pick(self.online(), at // 7)
        cgroup = pick(["/a", "/a/b"], at) if where == "cgroup" else None
        event = slow_core.Event(kind, task, cpu, cgroup, **bits)
        leader = self.slots.get(leader_name)
        words = [kind, f"cpu={cpu}", f"pid={task.tid if task else -1}", f"disabled={int(disabled)}"]
        words += [
            name for name in ("pinned", "exclusive", "inherit", "exclude_kernel") if bits.get(name)
        ]
        words += ["enable_on_exec"] * event.on_exec + ["task"] * event.tracks_tasks
        words += [f"cgroup={cgroup}"] * bool(cgroup) + [f"group={leader_name}"] * bool(leader)
        words += self.ring_words(event, ring, shares) if ring else []
        self.serial += 1
        name = f"e{self.serial}"
        members = (
            [m for m in self.slow.group(leader) if m.state > OFF or m is leader] if leader else []
        )
        fits = slow_core.assignable([one for one in [*members, event] if one.hardware])
        expected = 0 if fits or not event.hardware else errno.EINVAL
        assert self.both("open", " ".join(words), name) == expected, self.whole.text("error")
        if expected:
            return None
        self.slow.install(event, not disabled, leader)
        self.slots[name] = event
        return name

    def ring_words(self, event, ring, shares):
        pages, overwrite, backward = ring
        pace = (
            f"sample_freq={event.frequency}" if event.frequency else f"sample_period={event.period}"
        )
        fields = SAMPLE_TYPE + ",callchain" * event.callchain
        words = [pace, f"sample_type={fields} sample_id_all wakeup_events={event.wakeup_events}"]
        event.mapped = False
        for name, other in self.slots.items() if shares else ():
            if (
                other.ring
                and other.cpu == event.cpu
                and (event.cpu >= 0 or other.task is event.task)
            ):
                event.ring = other.ring
                return [*words, f"output={name} write_backward={int(other.ring.backward)}"]
        if event.inherit and event.cpu == -1:
            return words
        event.ring, event.mapped = SlowRing(pages, overwrite, backward), True
        return [*words, f"pages={pages} overwrite={int(overwrite)} write_backward={int(backward)}"]

    # Calls on an event

    @precondition(lambda self: self.slots)
    @rule(at=index, request=st.sampled_from(["enable", "disable", "reset"]), group=st.booleans())
    def ioctl(self, at, request, group):
        name = pick(list(self.slots), at)
        self.write(f"events/{name}/ctl/{request}", "group" if group else 1)
        for member in self.slow.group(self.slots[name]) if group else [self.slots[name]]:
            for copy in self.slow.family(member):
                if request == "reset":
                    copy.count = copy.truth = 0
                else:
                    getattr(self.slow, request)(copy)

    def samplers(self):
        return [name for name, event in self.slots.items() if event.period]

    @precondition(samplers)
    @rule(at=index, request=st.sampled_from(["refresh", "period", "pause_output"]), n=index)
    def sampling_ioctl(self, at, request, n):
        name = pick(self.samplers(), at)
        event, path = self.slots[name], f"events/{name}/ctl/{request}"
        if request == "refresh" and not event.inherit:
            self.write(path, n % 70)
            event.budget += n % 70
            self.slow.enable(event)
        elif request == "period":
            self.write(path, value := n + 500 if event.frequency else 360_000 + n * 1001)
            setattr(event, "frequency" if event.frequency else "period", value)
            event.reload()
            if event.state == slow_core.ACTIVE:
                self.slow.unthrottle(event)
        elif request == "pause_output" and event.ring:
            self.write(path, n % 2)
            event.ring.paused = bool(n % 2)

    @precondition(samplers)
    @rule(at=index)
    def drain(self, at):
        name = pick(self.samplers(), at)
        ring = self.slots[name].ring
        expected = ring.drain() if ring else b""
        for machine in (self.whole, self.pieces):
            assert machine.bytes(f"events/{name}/ring") == expected

    @precondition(lambda self: self.slots)
    @rule(at=index)
    def close(self, at):
        name = pick(list(self.slots), at)
        event = self.slots.pop(name)
        assert self.both("rmdir", f"events/{name}") == 0
        if ring := event.ring if getattr(event, "mapped", False) else None:
            for other in self.slow.events:
                other.ring = None if other.ring is ring else other.ring
        self.slow.close(event)

    # The world

    @precondition(live_tasks)
    @rule(
        at=index,
        act=st.sampled_from(["sleep", "wake", "wake", "migrate", "fork", "exec", "exit", "rates"]),
        n=index,
    )
    def task_acts(self, at, act, n):
        task, cpu = pick(self.live_tasks(), at), pick(self.online(), n)
        path = f"tasks/{task.tid}"
        if act == "migrate":
            self.write(f"{path}/cpu", cpu)
            self.slow.migrate(task, cpu)
        elif act == "rates":
            task.rates = pick(RATES, n)
            self.write(f"{path}/rates", "\n".join(map(" ".join, task.rates.items())))
        elif act == "fork":
            self.serial += 1
            self.write(f"{path}/ctl/fork", f"pid={self.serial} cpu={cpu}")
            inherited = (task.rates, task.kernel, task.cgroup, task.tid, task.choices)
            self.slow.fork(task, slow_core.Task(self.serial, cpu, *inherited))
        else:
            self.write(f"{path}/ctl/{act}", 1)
            getattr(self.slow, act)(task)

    @rule(cpu=cpus)
    def hotplug(self, cpu):
        online = not self.slow.online[cpu]
        if online or len(self.online()) > 1:
            self.write(f"sys/devices/system/cpu/cpu{cpu}/online", int(online))
            self.slow.set_online(cpu, online)
            if online:
                self.start_watchdog(cpu)

    def advance(self, duration, cuts):
        self.slow.advance(duration)
        self.whole.advance(duration)
        for time in [*sorted(cut * duration // 1000 for cut in cuts), duration]:
            self.pieces.advance(self.slow.now - duration + time - self.pieces.system.world.now)

    @rule(duration=durations, cuts=st.lists(index, max_size=4))
    def time_passes(self, duration, cuts):
        self.advance(duration, cuts)

    @rule(duration=durations, cuts=st.lists(index, max_size=4))
    def more_time_passes(self, duration, cuts):
        """A second rule makes advances twice as likely."""
        self.advance(duration, cuts)

    # The comparison

    @invariant()
    def all_agree(self):
        for machine in (self.whole, self.pieces):
            machine.kernel.check_invariants()
        for name, event in self.slots.items():
            count, truth, enabled, running = self.slow.totals(event)
            ring = event.ring
            head = (-ring.written if ring.backward else ring.written) % 2**64 if ring else 0
            for machine in (self.whole, self.pieces):
                status = key_values(machine.text(f"events/{name}/status"))
                assert status["state"] == STATE_NAMES[event.state], name
                assert machine.text(f"events/{name}/count") == f"{count} {enabled} {running}\n", (
                    name
                )
                assert machine.text(f"events/{name}/truth") == f"{truth}\n", name
                assert (status["head"], status["lost"]) == (head, event.lost), name
            assert running <= enabled
            if ring and event.state != EXIT:
                for machine in (self.whole, self.pieces):
                    polled = machine.system.tree.slots[name].file.poll()
                    assert polled == (select.POLLIN if ring.ready else 0), name
                ring.ready = False

    def teardown(self):
        if not hasattr(self, "slots"):
            return
        replay = InProcess(self.whole.text("journal"), **self.options)
        replay.advance(self.slow.now)
        for name in self.slots:
            for file in ("count", "truth", "status", "records", "perf.data"):
                path = f"events/{name}/{file}"
                assert replay.bytes(path) == self.whole.bytes(path) == self.pieces.bytes(path), path
        assert replay.bytes("timeline.json") == self.pieces.bytes("timeline.json")
        for at in range(len(self.samplers())):
            self.drain(at)


TestTwins = Twins.TestCase
TestTwins.settings = settings(max_examples=settings().max_examples // 2, stateful_step_count=30)

"""Booting a machine from its description."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from perffs import limits
from perffs.abi.releases import RELEASES
from perffs.config.machine import default_rates
from perffs.config.options import BAD_OPTION, Setup
from perffs.config.scenario import Step
from perffs.config.schema import located
from perffs.errors import PerfError, invalid, unknown
from perffs.kernel import Kernel
from perffs.machine.files import Files
from perffs.machine.journal import Journal
from perffs.machine.step import StepPolicy
from perffs.machine.timekeeper import Timekeeper
from perffs.perfmon import fault_points
from perffs.pmu import registry
from perffs.pmu.base import Driver
from perffs.text import U64, encode, parse_cpu_list, parse_duration, parse_fixed, parse_int
from perffs.tree.faults import faults_file
from perffs.tree.nodes import Dir, finish
from perffs.tree.root import root_dir
from perffs.tree.tree import Tree
from perffs.world.spawn import keyed_rates, spawn
from perffs.world.world import World


class RefusedStep(NamedTuple):
    step: Step
    error: PerfError

    def __str__(self) -> str:
        return f"{self.step.action} {self.step.path} was refused: {self.error}"


class System:
    """Raises StartError if a file or an option does not fit the machine."""

    def __init__(self, setup: Setup) -> None:
        self.options = options = setup.options
        self.setup = setup
        self.warnings = setup.warnings()  # for whoever boots it to show to the user
        self.refused_steps: deque[RefusedStep] = deque(maxlen=limits.REFUSALS)
        with located(BAD_OPTION, "--cpus"):
            if options.cpus is not None:
                parse_int(str(options.cpus), "the number of CPUs", 1, limits.CPUS)
        with located(BAD_OPTION, "--kernel"):
            if options.release not in RELEASES:
                raise unknown("release", options.release, RELEASES)
        self.world = World(setup.machine, options.cpus)
        points = registry.FAULT_POINTS | fault_points.FAULT_POINTS
        release = RELEASES[options.release].changed(setup.machine.features)
        seed = options.seed & U64
        self.kernel = Kernel(self.world, release, options.byte_order, seed, points)
        self.drivers: dict[str, Driver] = {}
        realtime = options.clock == "realtime" and options.step is None
        self.time = Timekeeper(self.kernel, realtime=realtime)
        self.step = None if options.step is None else self._step_policy(options.step)
        self.journal = Journal(setup, self.world)
        self.tree = Tree(self.kernel, self.drivers, self.time, self.step, self.journal.text)
        if options.kernel:
            self.tree.uts_release = ".".join([*options.kernel.split("."), "0"][:3])

        with located(BAD_OPTION, "--offline"):
            for cpu in parse_cpu_list(options.offline or "", "the list"):
                self.world.cpu(cpu)
        settings = options.settings()
        self._register_pmus([one.value for one in settings if one.path == "faults"])
        self._set_rates()
        root = root_dir(self.tree)
        # For a `consume` step, by top directory. Each returns the path as the journal spells it.
        self._consumers: dict[str, Callable[[str, int], str]] = {}
        if setup.machine.architecture.family == "ia64":
            self._add_perfmon(root)
        self.files = Files(self.tree, root, self.journal)
        source = setup.scenario.source
        for index, task in enumerate(setup.scenario.tasks):
            spawn(self.world, task, self.tree.source_of, source, f"task[{index}]")
        for option, path, value in settings:
            if path != "faults":
                with located(BAD_OPTION, option):
                    finish(self.files.write(path, encode(value)))

        self.journal.recording = True
        for step in setup.scenario.steps:
            self.world.call_at(step.time, partial(self._take_step, step), last=True)
        self.time.jump(self.world.now)

    def _step_policy(self, text: str) -> StepPolicy:
        with located(BAD_OPTION, "--step"):
            if not (duration := parse_duration(text, "a step")):
                raise invalid("a step cannot be 0")
        return StepPolicy(self.kernel, self.time, duration)

    def _register_pmus(self, fault_rules: list[str]) -> None:
        """Faults come first, since a driver's registration can be made to fail."""
        faults = faults_file(self.kernel)
        with located(BAD_OPTION, "--set faults"):
            lines = [line for rules in fault_rules for line in rules.splitlines() if line.strip()]
            faults.apply([faults.parse(line) for line in lines], False)
        machine, source = self.setup.machine, self.setup.machine_source
        for index, spec in enumerate(machine.pmu):
            with located(source, f"pmu[{index}]"):
                registry.register(self.kernel, self.drivers, spec)
        if machine.nmi_watchdog:
            with located(source, "nmi_watchdog"):
                self.kernel.set_nmi_watchdog(True)

    def _add_perfmon(self, root: Dir) -> None:
        from perffs.perfmon.monitor import Monitor
        from perffs.tree.perfmon import consume_signals, perfmon_dir

        monitor = Monitor(self.world, self.kernel.faults.check, self.setup.options.seed & U64)
        root.graft("perfmon", perfmon_dir(monitor, self.tree))
        self._consumers["perfmon"] = partial(consume_signals, monitor)

    def _set_rates(self) -> None:
        setup, rates = self.setup, self.world.rates
        rates.update(default_rates())
        self._add_rates(setup.machine_source, setup.machine.rates)
        self._warn_of_hidden_pmu_rates()
        self._add_rates(setup.scenario.source, setup.scenario.rates)
        given: dict[str, str] = {}  # the option that set each source's rate
        for text in setup.options.rate:
            with located(BAD_OPTION, f"--rate {text}"):
                event, _, rate = text.rpartition("=")
                if not event:
                    raise invalid("must be EVENT=N, as in cycles=1e9")
                source, value = self.tree.source_of(event), parse_fixed(rate, "a rate")
            if source in given and rates[source] != value:
                warning = f"--rate {text} replaces --rate {given[source]}: they are one event"
                self.warnings.append(warning)
                self.world.log(warning)
            rates[source], given[source] = value, text

    def _add_rates(self, source: str, table: dict[str, int]) -> None:
        """Those of a PMU that failed to register are passed over."""
        absent = {spec.name for spec in self.setup.machine.pmu} - self.drivers.keys()
        wanted = {key: rate for key, rate in table.items() if key.split("/")[0] not in absent}
        with located(source, "rates"):
            self.world.rates.update(keyed_rates(wanted, self.tree.source_of))

    def _warn_of_hidden_pmu_rates(self) -> None:
        for name, keys in self.setup.machine.own_pmu_rates.items():
            driver = self.drivers.get(name)
            for key in keys:
                if driver and driver.rate_is_overridden(key):
                    self.warnings.append(
                        f"{self.setup.machine_source}: {name}: rates: {key} has no effect,"
                        " since the whole machine has a rate for that event; set it in [rates]"
                    )

    def _take_step(self, step: Step) -> None:
        files = self.files
        try:
            if step.action == "mkdir":
                files.mkdir(*files.parent_of(step.path))
            elif step.action == "rmdir":
                files.rmdir(*files.parent_of(step.path))
            elif step.action == "read":
                files.read(step.path)
            elif step.action == "consume":
                self._consume(step.path, parse_int(step.value or "", "the bytes to consume"))
            else:
                data = encode(step.value or "")
                finish(files.write(step.path, data, append=step.action == "append"))
        except PerfError as error:
            self.refused_steps.append(refused := RefusedStep(step, error.with_traceback(None)))
            self.world.log(f"scenario: {refused}")

    def _consume(self, path: str, length: int) -> None:
        consume = self._consumers.get(path.partition("/")[0], self._consume_ring)
        self.journal.record("consume", consume(path, length), str(length))

    def _consume_ring(self, path: str, length: int) -> str:
        name = path.removeprefix("events/")
        if name.endswith("/aux"):
            self.tree.slot(name.removesuffix("/aux"), "consume").opened().take_trace(length)
            return path
        name = name.removesuffix("/ring")
        if ring := self.tree.slot(name, "consume").opened().ring():
            ring.discard(length)
        return f"events/{name}/ring"

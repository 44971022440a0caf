"""The kernel's parts, wired together. Each is given only the parts that it uses."""

from perffs.abi.constants import ByteOrder
from perffs.kernel.event import Event
from perffs.kernel.platform import Platform
from perffs.kernel.pmu import Pmu
from perffs.kernel.ring.output import Output
from perffs.kernel.ring.user_counter import UserCounter
from perffs.kernel.sampling.delivery import Delivery
from perffs.kernel.sampling.plan import Plans
from perffs.kernel.sched.context import Contexts
from perffs.kernel.sched.membership import Membership
from perffs.kernel.sideband.announce import Announcer
from perffs.kernel.stats import Stats
from perffs.kernel.syscalls.mmap import Rings
from perffs.kernel.time.lazy import LazyTime
from perffs.kernel.time.stretches import Stretches


class Core:
    def __init__(self, platform: Platform, byte_order: ByteOrder, seed: int) -> None:
        self.world, self.release, self.sysctls, self.faults = platform
        self.byte_order = byte_order  # of records and readings
        self.pmus: dict[str, Pmu] = {}
        self.clock_offsets: dict[int, int] = {}  # by clockid: added to timestamps
        self.user_counters: dict[Event, UserCounter] = {}  # those offered to rdpmc
        self.step = 0  # the time that passes before a read, under --step
        self.stats = Stats()

        cgroup_ids = {"/": 1}
        plans = Plans(seed, self.world.machine, cgroup_ids)
        self.output = Output(self.faults, self.stats)
        delivery = Delivery(plans, self.output, self.stats)
        self.contexts = Contexts(len(self.world.cpus))
        self.time = LazyTime(platform, self.contexts, self.output, delivery, self.stats)
        self.membership = Membership(platform, self.contexts, self.time, self.output, self.stats)
        self.stretches = Stretches(self.time, self.contexts, self.membership)
        self.announcer = Announcer(self.contexts, self.output, cgroup_ids)
        self.rings = Rings(platform, self.time, self.user_counters, self.stats)

"""Kernel releases, each a set of named features.

Code asks whether a release has a feature, and never compares versions, so a vendor's kernel with
backports is only one more set. What is not in `FEATURES` is in every release that we simulate.
"""

import functools
from collections.abc import Mapping

import msgspec

from perffs.abi import constants as c

Version = tuple[int, ...]

# Each feature, with the version that brought it. A version of three parts is a stable update, and
# says nothing of other series. docs/kernels.md describes each.
FEATURES: dict[str, Version] = {
    # What the uapi header gained. `field.name` is one bit or value of that field.
    "attr.mmap2": (3, 16),
    "attr.comm_exec": (3, 16),
    "attr.sample_regs_intr": (3, 19),
    "attr.use_clockid": (4, 1),
    "attr.aux_watermark": (4, 1),
    "attr.context_switch": (4, 3),
    "attr.write_backward": (4, 7),
    "attr.sample_max_stack": (4, 8),
    "attr.namespaces": (4, 12),
    "attr.ksymbol": (5, 1),
    "attr.bpf_event": (5, 1),
    "attr.aux_output": (5, 4),
    "attr.aux_sample_size": (5, 5),
    "attr.cgroup": (5, 7),
    "attr.text_poke": (5, 9),
    "attr.build_id": (5, 12),
    "attr.inherit_thread": (5, 13),
    "attr.remove_on_exec": (5, 13),
    "attr.sigtrap": (5, 13),
    "attr.sig_data": (5, 13),
    "attr.config3": (6, 3),
    "sample_type.identifier": (3, 12),
    "sample_type.transaction": (3, 13),
    "sample_type.regs_intr": (3, 19),
    "sample_type.phys_addr": (4, 14),
    "sample_type.aux": (5, 5),
    "sample_type.cgroup": (5, 7),
    "sample_type.data_page_size": (5, 11),
    "sample_type.code_page_size": (5, 11),
    "sample_type.weight_struct": (5, 12),
    "read_format.lost": (6, 0),
    "branch_sample_type.abort_tx": (3, 11),
    "branch_sample_type.in_tx": (3, 11),
    "branch_sample_type.no_tx": (3, 11),
    "branch_sample_type.cond": (3, 16),
    "branch_sample_type.call_stack": (4, 1),
    "branch_sample_type.ind_jump": (4, 2),
    "branch_sample_type.call": (4, 4),
    "branch_sample_type.no_flags": (4, 5),
    "branch_sample_type.no_cycles": (4, 5),
    "branch_sample_type.type_save": (4, 14),
    "branch_sample_type.hw_index": (5, 7),
    "branch_sample_type.priv_save": (6, 1),
    "branch_sample_type.counters": (6, 8),
    "flags.fd_cloexec": (3, 14),
    "software.dummy": (3, 12),
    "software.bpf-output": (4, 4),
    "software.cgroup-switches": (5, 13),
    "ioctl.id": (3, 12),
    "ioctl.set_bpf": (4, 1),
    "ioctl.pause_output": (4, 7),
    "ioctl.query_bpf": (4, 16),
    "ioctl.modify_attributes": (4, 17),
    # The system calls.
    "open.inherit_with_group_format": (4, 12),
    "open.extended_type": (5, 13),
    "open.software_in_idr": (6, 5),
    "open.inherit_with_sample_read": (6, 12),
    "open.exited_leader": (6, 12, 108),
    "open.exited_group_fd": (6, 12, 108),
    "period.immediate": (3, 14),
    "period.asks_driver": (5, 0),
    "period.exempts_frequency": (6, 14),
    "read.echild": (6, 6),
    "poll.hangup_on_exit": (3, 18),
    "page.capabilities": (3, 12),
    "page.data_offset": (4, 1),
    "sched.one_context": (6, 2),
    "sched.tick_skips_siblings": (6, 10),
    # Permissions, and files.
    "permission.paranoid_2": (4, 6),
    "permission.cap_perfmon": (5, 8),
    "permission.kernel_callchains": (6, 12, 113),
    "sysctl.perf_cpu_time_max_percent": (3, 11),
    "sysctl.perf_event_max_stack": (4, 7),
    "sysctl.perf_event_max_contexts_per_stack": (4, 7),
    "sysfs.mux_interval": (3, 11),
    # Drivers.
    "arm.exclude_idle_eopnotsupp": (4, 4),
    "arm.long": (4, 19),
    "arm.rdpmc": (5, 17),
    "arm.refuses_chain": (6, 3),
    "arm.extended_type": (6, 6),
    "arm.threshold": (6, 8),
    "x86.precise_needs_sampling": (4, 10),
    "intel.uncore_refuses_exclude_guest": (5, 1),
    "intel.freq_start_period": (6, 14),
    "amd.uncore_no_interrupt": (5, 6),
    "amd.uncore_validates_groups": (6, 12, 110),
    "ibs.per_task": (6, 2),
    "driver.rapl": (3, 14),
    "driver.intel_pt": (4, 1),
    "driver.msr": (4, 3),
    "driver.cstate": (4, 4),
    "driver.arm_spe": (4, 15),
}

# The releases that can be chosen, each with what its stable updates took from later ones.
_BACKPORTS: dict[str, tuple[str, ...]] = {
    "3.10": (),
    "4.18": (),
    "5.4": (),
    "5.10": (),
    "5.15": (),
    "6.1": ("read.echild",),
    "6.6": (),
    "6.12": ("open.exited_leader", "period.exempts_frequency", "amd.uncore_validates_groups"),
    "6.12.122": ("period.exempts_frequency", "intel.freq_start_period"),
    "6.18": (),
}

# What a release lacks although its version has it. The default keeps a sibling sampling, and
# since 6.16 the tick reaches a throttled sibling through its leader.
_LEFT_OUT: dict[str, tuple[str, ...]] = {
    "6.12": ("sched.tick_skips_siblings",),
    "6.18": ("sched.tick_skips_siblings",),
}

# PERF_ATTR_SIZE_VER*, by the feature that made the attr grow.
_OLDEST_ATTR_SIZE = 96
_ATTR_SIZES = {
    "attr.sample_regs_intr": 104,
    "attr.aux_watermark": 112,
    "attr.sample_max_stack": 112,
    "attr.aux_sample_size": 120,
    "attr.sig_data": 128,
    "attr.config3": 136,
}
# The masks of the attr and of the call, and the names of their bits.
MASKS: dict[str, Mapping[str, int]] = {
    "sample_type": c.SAMPLE_BITS,
    "read_format": c.FORMAT_BITS,
    "branch_sample_type": c.BRANCH_BITS,
    "flags": {name: bit for name, bit in c.FLAG_BITS.items() if bit != c.FLAG_ALL},
}


def _includes(version: Version, since: Version) -> bool:
    is_stable_update = len(since) > 2
    return since <= version and (not is_stable_update or since[:2] == version[:2])


class Release(msgspec.Struct, frozen=True, dict=True):
    name: str
    features: frozenset[str]

    @classmethod
    def mainline(cls, name: str) -> "Release":
        """The release of this number, with no backports."""
        version = tuple(map(int, name.split(".")))
        features = (one for one, since in FEATURES.items() if _includes(version, since))
        return cls(name, frozenset(features))

    def changed(self, wanted: Mapping[str, bool]) -> "Release":
        """With each of these features added or taken away."""
        added = {feature for feature, present in wanted.items() if present}
        return Release(self.name, self.features.difference(wanted) | added)

    def has(self, feature: str) -> bool:
        if feature not in FEATURES:
            raise KeyError(feature)  # a typing mistake must not pass for an old kernel
        return feature in self.features

    def lacks(self, field: str) -> tuple[str, ...]:
        """The names that this release does not know in `attr`, `software` or one of MASKS."""
        return self._lacking.get(field, ())

    def known_bits(self, field: str) -> int:
        """The bits that perf_copy_attr accepts in one of MASKS."""
        return self._known_bits[field]

    @functools.cached_property
    def attr_size(self) -> int:
        sizes = (size for feature, size in _ATTR_SIZES.items() if self.has(feature))
        return max(sizes, default=_OLDEST_ATTR_SIZE)

    @functools.cached_property
    def _lacking(self) -> dict[str, tuple[str, ...]]:
        lacking: dict[str, tuple[str, ...]] = {}
        for feature in FEATURES:
            if feature not in self.features:
                field, _, name = feature.partition(".")
                lacking[field] = (*lacking.get(field, ()), name)
        return lacking

    @functools.cached_property
    def _known_bits(self) -> dict[str, int]:
        return {
            field: sum(bit for name, bit in bits.items() if name not in self.lacks(field))
            for field, bits in MASKS.items()
        }


def _release(name: str) -> Release:
    changes = dict.fromkeys(_BACKPORTS[name], True) | dict.fromkeys(_LEFT_OUT.get(name, ()), False)
    return Release.mainline(name).changed(changes)


RELEASES = {name: _release(name) for name in _BACKPORTS}
DEFAULT_RELEASE = "6.12"

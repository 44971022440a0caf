"""Kernel releases, each a set of named features.

Code asks whether a release has a feature, and never compares versions, so a vendor's kernel with
backports is only one more set. What is not in `FEATURES` is in every release that we simulate.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from perffs.abi import constants as c

Version = tuple[int, ...]

# Each feature, with the version that brought it. `field.name` is one bit or value of that field.
FEATURES: dict[str, Version] = {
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
    "sample_type.aux": (5, 5),
    "sample_type.cgroup": (5, 7),
    "sample_type.data_page_size": (5, 11),
    "sample_type.code_page_size": (5, 11),
    "sample_type.weight_struct": (5, 12),
    "read_format.lost": (6, 0),
    "branch_sample_type.hw_index": (5, 7),
    "branch_sample_type.priv_save": (6, 1),
    "branch_sample_type.counters": (6, 8),
    "software.cgroup-switches": (5, 13),
}

# PERF_ATTR_SIZE_VER*, by the feature that made the attr grow.
_OLDEST_ATTR_SIZE = 112
_ATTR_SIZES = {"attr.aux_sample_size": 120, "attr.sig_data": 128, "attr.config3": 136}
# The fields of the attr that are masks, and the names of their bits.
MASKS: dict[str, Mapping[str, int]] = {
    "sample_type": c.SAMPLE_BITS,
    "read_format": c.FORMAT_BITS,
    "branch_sample_type": c.BRANCH_BITS,
}


@dataclass(frozen=True)
class Release:
    name: str
    features: frozenset[str]

    @classmethod
    def mainline(cls, name: str) -> "Release":
        """The release of this number, with no backports."""
        version = tuple(map(int, name.split(".")))
        return cls(name, frozenset(one for one, since in FEATURES.items() if since <= version))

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


RELEASES = {name: Release.mainline(name) for name in ("4.18", "5.10", "6.1", "6.12")}
DEFAULT_RELEASE = "6.12"

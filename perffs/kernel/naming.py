"""An event's name, as perf would print it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import GENERIC_NAMES

if TYPE_CHECKING:
    from perffs.kernel.pmu import Pmu


def generic_name(attr: Attr, source: str) -> str | None:
    """`cycles`, however the attr spells that event and on whichever core type."""
    config = attr.config if attr.type == c.TYPE_SOFTWARE else attr.config & c.HW_EVENT_MASK
    name = GENERIC_NAMES.get((attr.type, config))
    return name or (source if source in GENERIC_NAMES.values() else None)


def perf_name(attr: Attr, pmu: Pmu, source: str) -> str:
    """As evsel__name does, but a raw config that has a name is given by that name."""
    name = generic_name(attr, source)
    names_its_pmu = attr.type == pmu.type or attr.config >> c.PMU_TYPE_SHIFT
    if name is None and (alias := pmu.alias(attr)):
        name = f"{pmu.name}/{alias}/"
    elif name is None:
        name = source if "/" in source else f"{pmu.name}/{source or hex(attr.config)}/"
    elif pmu.extended_type and names_its_pmu:
        name = f"{pmu.name}/{name}/"
    modifiers = _modifiers(attr)
    return f"{name}:{modifiers}" if modifiers and not name.endswith("/") else name + modifiers


def _modifiers(attr: Attr) -> str:
    """exclude_hv alone is left out, since nearly every tool sets it and means nothing by it."""
    modes = ""
    if attr.exclude_user or attr.exclude_kernel:
        modes = "".join(
            letter
            for letter, excluded in (("u", attr.exclude_user), ("k", attr.exclude_kernel))
            if not excluded
        )
    return modes + "p" * attr.precise_ip

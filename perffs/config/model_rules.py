"""Checks of the lists in which a [[pmu]] table states its model's rules.

A rule that can never apply would leave its author believing that it does.
"""

from collections.abc import Iterator

from perffs.config.pmus import ArmSpec, CpuSpec, PmuSpec, Selection
from perffs.errors import BadSetting

_X86, _POWER = ("x86", "intel"), ("power8", "power9")
# The keys of the `cpu` driver that only some values of `rules` look at.
_NEEDS_RULES = {
    "extra_registers": _X86,
    "min_periods": _X86,
    "precise_aliases": _X86,
    "extended_registers": _X86,
    "helpers": ("intel",),
    "alternatives": _POWER,
    "task_alternatives": _POWER,
}


def check(pmu: PmuSpec, source: str, key: str) -> None:
    """Refuse a key that this PMU's driver would not look at."""
    if isinstance(pmu, ArmSpec) and pmu.extra_registers:
        raise BadSetting(source, f"{key}.extra_registers", "Arm's driver has none")
    if not isinstance(pmu, CpuSpec):
        return
    for name, rules in _NEEDS_RULES.items():
        if getattr(pmu, name) and pmu.rules not in rules:
            needed = " or ".join(f'"{one}"' for one in rules)
            reason = f'it needs rules = {needed}, but {pmu.name} has "{pmu.rules}"'
            raise BadSetting(source, f"{key}.{name}", reason)


def _selections(pmu: PmuSpec) -> Iterator[tuple[str, Selection]]:
    for name in pmu.__struct_fields__:
        entries = getattr(pmu, name)
        if isinstance(entries, list):
            for index, entry in enumerate(entries):
                if isinstance(entry, Selection):
                    yield f"{name}[{index}]", entry


def warnings(pmu: PmuSpec) -> Iterator[str]:
    """Codes that their own mask hides. The first release opened such files, so they still boot."""
    for key, selection in _selections(pmu):
        for codes in selection.codes or ():
            if codes.low == codes.high and codes.low & ~selection.mask:
                hidden = f"the code {codes.low:#x} has bits outside the mask {selection.mask:#x}"
                yield f"{pmu.name}: {key}: {hidden}, so no event matches it"

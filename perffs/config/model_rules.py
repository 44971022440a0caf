"""Checks of the lists in which a [[pmu]] table states its model's rules.

A rule that can never apply would leave its author believing that it does.
"""

from collections.abc import Iterator, Sequence

from perffs.config.pmus import ArmSpec, Constraint, CountersSpec, CpuSpec, PmuSpec, Selection
from perffs.errors import BadSetting

_X86, _POWER = ("x86", "intel"), ("power8", "power9")
_MOST_COMPARED = 100  # constraints, so that a huge list does not cost quadratic time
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
    """Refuse a rule that this PMU's driver could not follow, or would not look at."""
    if isinstance(pmu, CountersSpec):
        _check_fixed_counters(pmu, source, key)
    if isinstance(pmu, ArmSpec) and pmu.extra_registers:
        raise BadSetting(source, f"{key}.extra_registers", "Arm's driver has none")
    if not isinstance(pmu, CpuSpec):
        return
    for name, rules in _NEEDS_RULES.items():
        if getattr(pmu, name) and pmu.rules not in rules:
            needed = " or ".join(f'"{one}"' for one in rules)
            reason = f'it needs rules = {needed}, but {pmu.name} has "{pmu.rules}"'
            raise BadSetting(source, f"{key}.{name}", reason)


def _check_fixed_counters(pmu: CountersSpec, source: str, key: str) -> None:
    for index, constraint in enumerate(pmu.constraints):
        if constraint.fixed is not None and constraint.fixed >= pmu.fixed_counters:
            has = f"fixed_counters is {pmu.fixed_counters} and they are numbered from 0"
            reason = f"{pmu.name} has no fixed counter {constraint.fixed}, since {has}"
            raise BadSetting(source, f"{key}.constraints[{index}].fixed", reason)


def _selections(pmu: PmuSpec) -> Iterator[tuple[str, Selection]]:
    for name in pmu.__struct_fields__:
        entries = getattr(pmu, name)
        if isinstance(entries, list):
            for index, entry in enumerate(entries):
                if isinstance(entry, Selection):
                    yield f"{name}[{index}]", entry


def warnings(pmu: PmuSpec) -> Iterator[str]:
    """Rules, or parts of them, that have no effect. Files that have them still boot."""
    for key, selection in _selections(pmu):
        for doubt in _hidden_codes(selection):
            yield f"{pmu.name}: {key}: {doubt}"
    constraints = pmu.constraints if isinstance(pmu, CountersSpec) else []
    for index, constraint in enumerate(constraints):
        earlier = constraints[: min(index, _MOST_COMPARED)]
        for doubt in (*_unused_keys(constraint), *_shadows(earlier, constraint)):
            yield f"{pmu.name}: constraints[{index}]: {doubt}"


def _hidden_codes(selection: Selection) -> Iterator[str]:
    if selection.codes == []:
        yield "codes is empty, so no event matches it; leave it out to pick every event"
    for codes in selection.codes or ():
        if codes.low == codes.high and codes.low & ~selection.mask:
            hidden = f"the code {codes.low:#x} has bits outside the mask {selection.mask:#x}"
            yield f"{hidden}, so no event matches it"


def _unused_keys(constraint: Constraint) -> Iterator[str]:
    names_counters = constraint.general is not None or constraint.fixed is not None
    if constraint.leader is not None and (names_counters or constraint.pair or constraint.narrows):
        yield "an event with a leader takes no counter, so the keys about counters are unused"
    elif constraint.narrows and constraint.pair:
        yield "an entry that narrows cannot make an event take a pair of counters"


def _shadows(earlier: Sequence[Constraint], constraint: Constraint) -> Iterator[str]:
    """The first earlier entry that decides for every event which this one picks."""
    for index, other in enumerate(earlier):
        if not other.narrows and _picks_all_of(other, constraint):
            yield f"constraints[{index}] comes first and picks all its events, so it never applies"
            return


def _picks_all_of(wide: Selection, narrow: Selection) -> bool:
    """False where that is not plain to see."""
    if wide.precise_ip > narrow.precise_ip:
        return False
    if wide.codes is None:
        return True
    if not narrow.codes or wide.mask & ~narrow.mask:
        return False
    return all(
        codes.low == codes.high and wide.selects(codes.low, narrow.precise_ip)
        for codes in narrow.codes
    )

"""perf's event syntax, resolved from the strings that a PMU shows in sysfs."""

import contextlib
import errno
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from perffs.abi import constants as c
from perffs.abi.attr import Attr
from perffs.abi.names import GENERIC, generic_event
from perffs.errors import PerfError, invalid, quoted, unknown
from perffs.text import parse_int, parse_range

CONFIG_WORDS = ("config", "config1", "config2", "config3")
SIDE_FILES = (".scale", ".unit", ".per-pkg", ".snapshot")
_RAW = re.compile(r"r(?:0x)?([0-9a-fA-F]{1,16})")
_MODIFIERS = "ukhIGHpPSDeW"
_PERF_TERMS = ("name", "period", "freq")


class Field(NamedTuple):
    """A format file: the word of the attr, and its bits from the lowest up."""

    word: str
    bits: tuple[int, ...]

    def spread(self, value: int) -> int:
        """A value's bits, moved to their places in the word."""
        return sum(((value >> at) & 1) << bit for at, bit in enumerate(self.bits))


class PmuStrings(NamedTuple):
    """What a tool learns about a PMU from sysfs."""

    type: int
    format: Mapping[str, str]
    events: Mapping[str, str]
    core: bool = False  # takes generic event names
    extended: bool = False  # one of several core PMUs
    max_precise: int = 0
    tracepoints: Mapping[str, int] = {}  # their ids, by a name such as sched:sched_switch

    def aliases(self) -> list[str]:
        return [name for name in self.events if not name.endswith(SIDE_FILES)]

    def alias(self, name: str) -> str | None:
        """The terms behind an alias, which perf matches in any case."""
        if name in self.events and not name.endswith(SIDE_FILES):
            return self.events[name]
        return next((self.events[a] for a in self.aliases() if a.lower() == name.lower()), None)

    def encoded(self, aliases: Iterable[str] | None = None) -> dict[str, Attr]:
        """The aliases that name one event, which leaves out those with a parameter."""
        attrs = {}
        for alias in self.aliases() if aliases is None else aliases:
            with contextlib.suppress(PerfError):
                attrs[alias] = pmu_event("", alias, self)
        return attrs


@lru_cache(maxsize=1024)  # PMUs share a few formats, and each term of an alias needs one
def parse_format(text: str) -> Field:
    """`config:0-7,32-35`."""
    word, _, ranges = text.strip().partition(":")
    if not re.fullmatch(r"config[1-9]?", word) or not ranges:
        raise invalid(f"a format must be like config:0-7,21, not {quoted(text)}")
    bits: set[int] = set()
    for part in ranges.split(","):
        first, last = parse_range(part, f"a bit in {quoted(text)}", 63)
        bits.update(range(first, last + 1))
    return Field(word, tuple(sorted(bits)))


def parse_terms(text: str) -> list[tuple[str, str | None]]:
    """`event=0x3c,inv`: a bare term has no value."""
    parts = [part.partition("=") for part in text.split(",") if part.strip()]
    return [(name.strip(), value.strip() if equals else None) for name, equals, value in parts]


def parse_event(text: str, pmus: Mapping[str, PmuStrings]) -> Attr:
    """One event as `perf stat -e` takes it. Nothing is implied."""
    if "{" in text or "," in re.sub("/.*/", "", text):
        raise invalid(f"{quoted(text)} is several events; open each in its own slot, with group=")
    if text.startswith("mem:"):
        raise PerfError(errno.ENOENT, "breakpoints are not simulated")
    attr, modifiers = _with_slashes(text, pmus) if "/" in text else _with_colons(text, pmus)
    own = [pmu for pmu in pmus.values() if pmu.type == attr.type]
    precise = max((p.max_precise for p in own or pmus.values()), default=0)
    _apply_modifiers(attr, modifiers.replace(":", ""), precise)
    return attr


def _with_slashes(text: str, pmus: Mapping[str, PmuStrings]) -> tuple[Attr, str]:
    """The event and the modifiers of `cpu/event=0x3c/u` or `cycles/period=1000/u`."""
    if text.count("/") != 2:
        raise invalid(f"{quoted(text)} must be like pmu/event=0x3c,umask=1/")
    name, terms, modifiers = text.split("/")
    if name in pmus:
        return pmu_event(name, terms, pmus[name]), modifiers
    if not (generic_event(name) or _RAW.fullmatch(name)):
        raise unknown("PMU", name, pmus, errno.ENOENT)
    attr = _named_event(name, "", pmus)
    for term, value in parse_terms(terms):
        _apply_term(attr, name, PmuStrings(attr.type, {}, {}), term, value or "1")
    return attr, modifiers


def _with_colons(text: str, pmus: Mapping[str, PmuStrings]) -> tuple[Attr, str]:
    """The event and the modifiers of `cycles:u` or `sched:sched_switch:u`."""
    first, _, rest = text.partition(":")
    second, _, modifiers = rest.partition(":")
    tracepoint_id = _tracepoints(pmus).get(f"{first}:{second}")
    if tracepoint_id is not None:
        return Attr(type=c.TYPE_TRACEPOINT, config=tracepoint_id), modifiers
    return _named_event(first, rest, pmus), rest


def _tracepoints(pmus: Mapping[str, PmuStrings]) -> dict[str, int]:
    return {name: number for pmu in pmus.values() for name, number in pmu.tracepoints.items()}


def _named_event(name: str, modifiers: str, pmus: Mapping[str, PmuStrings]) -> Attr:
    if generic := generic_event(name):
        return Attr(type=generic[0], config=generic[1])
    owners = [pmu for pmu, strings in pmus.items() if strings.alias(name) is not None]
    if not owners and (raw := _RAW.fullmatch(name)):  # `read` is an alias before it is 0xead
        return Attr(type=c.TYPE_RAW, config=int(raw[1], 16))
    if len(owners) == 1:
        return pmu_event(owners[0], name, pmus[owners[0]])
    if owners:
        raise invalid(f"{len(owners)} PMUs have {name}; name one, as in {owners[0]}/{name}/")
    if modifiers.strip(_MODIFIERS):
        if known := _tracepoints(pmus):
            raise unknown("tracepoint", f"{name}:{modifiers}", known, errno.ENOENT)
        reason = f"tracepoints such as {quoted(name)} are not simulated without --tracepoints"
        raise PerfError(errno.ENOENT, reason)
    aliases = [alias for strings in pmus.values() for alias in strings.aliases()]
    raise unknown("event", name, [*GENERIC, *aliases], errno.ENOENT)


def pmu_event(name: str, text: str, pmu: PmuStrings) -> Attr:
    """The terms between the slashes."""
    attr = Attr(type=pmu.type)
    inherited: list[tuple[str, str | None]] = []
    given: list[tuple[str, str | None]] = []
    for term, value in parse_terms(text):
        # perf also takes an alias as the value of `event`.
        word = value if term == "event" and value and not value[0].isdigit() else term
        is_assignment = value is not None and word == term
        if is_assignment or word in pmu.format:
            given.append((term, value))
        elif (alias := pmu.alias(word)) is not None:
            if inherited:
                raise invalid(f"{name}/{text}/ names more than one event")
            inherited = parse_terms(alias)
        elif pmu.core and (generic := generic_event(word)) and generic[0] != c.TYPE_SOFTWARE:
            attr.type, attr.config = generic
            if pmu.extended:
                attr.config |= pmu.type << c.PMU_TYPE_SHIFT
        elif raw := _RAW.fullmatch(word):
            given.append(("config", "0x" + raw[1]))
        else:
            raise unknown(f"{name} event", word, [*pmu.aliases(), *pmu.format], errno.ENOENT)
    supplied = {term for term, _ in given}
    for term, value in inherited + given:
        if value != "?":
            _apply_term(attr, name, pmu, term, "1" if value is None else value)
        elif term not in supplied or (term, "?") in given:
            raise invalid(f"{name}/{text}/ needs a value for its parameter {term}")
    return attr


def _apply_term(attr: Attr, name: str, pmu: PmuStrings, term: str, text: str) -> None:
    if term in pmu.format:
        field = parse_format(pmu.format[term])
        value, most = parse_int(text, term), (1 << len(field.bits)) - 1
        if value > most:
            raise invalid(f"{term}={text} is too wide for {name}'s {term}; the maximum is {most}")
        if field.word not in CONFIG_WORDS:
            raise PerfError(errno.E2BIG, f"{term} lies in {field.word}, which this attr lacks")
        # As in perf, values of one field are ORed together.
        setattr(attr, field.word, getattr(attr, field.word) | field.spread(value))
    elif term in CONFIG_WORDS:
        setattr(attr, term, parse_int(text, term))
    elif term in ("period", "freq"):
        attr.sample_period = parse_int(text, term)
        attr.freq = int(term == "freq")
    elif term != "name":
        raise unknown(f"{name} term", term, [*pmu.format, *CONFIG_WORDS, *_PERF_TERMS])


def _apply_modifiers(attr: Attr, letters: str, max_precise: int) -> None:
    if bad := set(letters) - set(_MODIFIERS):
        raise invalid(f"unknown modifier {min(bad)!r}; the modifiers are {_MODIFIERS}")
    if "W" in letters:
        raise invalid("the W modifier is a retry inside perf, not part of the attr")
    if letters.count("p") > 3:
        raise invalid("precise_ip goes up to 3, which is :ppp")
    if set(letters) & set("ukh"):
        attr.exclude_user = int("u" not in letters)
        attr.exclude_kernel = int("k" not in letters)
        attr.exclude_hv = int("h" not in letters)
    if set(letters) & set("GH"):
        attr.exclude_guest = int("G" not in letters)
        attr.exclude_host = int("H" not in letters)
    attr.exclude_idle = int("I" in letters)
    attr.pinned = int("D" in letters)
    attr.exclusive = int("e" in letters)
    attr.precise_ip = max_precise if "P" in letters else letters.count("p")
    if "S" in letters:
        attr.sample_type |= c.SAMPLE_READ

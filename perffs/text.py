"""Numbers, durations, CPU lists and words, as people type them."""

import errno
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from fractions import Fraction

from perffs import limits
from perffs.errors import PerfError, invalid, quoted, unknown

U64 = 2**64 - 1
U32 = 2**32 - 1
NS_PER_S = 10**9
NS_PER_MS = 10**6

# Rates and shares are integers of this many parts, which keeps decimal text exact.
ONE: int = 10**limits.DECIMALS

_DECIMAL = r"(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?"
_NUMBER = re.compile(rf"([-+]?{_DECIMAL})\s*(\S*)")
_PLAIN = re.compile(r"[1-9][0-9]{0,19}")
_BASED = re.compile(r"[-+]?0(?:x[0-9a-f_]+|b[01_]+|o[0-7_]+)", re.IGNORECASE)
_DURATION_PART = re.compile(rf"\s*\+?({_DECIMAL})\s*([^\W\d_]+)")
_MULTIPLES = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_SIZES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmg", 1)
    for suffix in ("", "b", "ib")
}
_TIME_UNITS = {
    name: ns
    for ns, names in {
        1: "ns nsec nanosecond",
        10**3: "us \N{MICRO SIGN}s \N{GREEK SMALL LETTER MU}s usec microsecond",
        NS_PER_MS: "ms msec millisecond",
        NS_PER_S: "s sec second",
        60 * NS_PER_S: "m min minute",
        3600 * NS_PER_S: "h hr hour",
        86400 * NS_PER_S: "d day",
    }.items()
    for name in names.split()
}
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "y", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "n", "off"), False
)


def encode(text: str) -> bytes:
    """Names from real processes need not be UTF-8, so they travel as surrogates."""
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def readable(text: str) -> str:
    """For files that tools read as UTF-8. A comm may have been cut in the middle of a character."""
    return encode(text).decode(errors="replace")


def printable(text: str) -> str:
    """For a terminal or a page: a program's names must not be able to move the cursor."""
    if text.isprintable():
        return text
    return "".join(one if one.isprintable() else "\N{REPLACEMENT CHARACTER}" for one in text)


def _number(text: str, what: str, units: Mapping[str, int]) -> Fraction:
    text = text.strip()
    limits.check(len(text), limits.NUMBER_CHARS, f"characters in {what}", errno.EINVAL)
    try:
        if _BASED.fullmatch(text):
            return Fraction(int(text, 0))
        if (match := _NUMBER.fullmatch(text)) and match[2] in units:
            return Fraction(match[1]) * units[match[2]]
    except ValueError:
        pass
    if re.fullmatch(r"[-+\d._]+[eE][-+]?\d{3,}", text):
        raise invalid(f"the exponent of {what} is past the limit of 99: {text}")
    hint = " (a comma is ambiguous: write 1000 or 1.5)" if re.search(r"\d,\d", text) else ""
    raise invalid(f"{what} must be a number, not {quoted(text)}{hint}")


def _whole(value: Fraction | int, text: str, what: str, low: int, high: int) -> int:
    if value.denominator != 1:
        raise invalid(f"{what} must be a whole number, not {quoted(text)}")
    if not low <= value <= high:
        raise invalid(f"{what} must be from {low} to {high}, not {text.strip()}")
    return int(value)


def parse_int(text: str, what: str, low: int = 0, high: int = U64) -> int:
    """Decimal, 0x hex, 0b binary, or a whole number written as 1e6 or 100k."""
    plain = text.isascii() and text.isdigit() and len(text) <= 20
    return _whole(int(text) if plain else _number(text, what, _MULTIPLES), text, what, low, high)


def plain_number(text: str) -> int:
    """The number that the text spells as a directory's name would, or else 0."""
    return int(text) if _PLAIN.fullmatch(text) else 0


def parse_size(text: str, what: str) -> int:
    """Bytes, with binary suffixes, or `unlimited`."""
    if text.strip().lower() == "unlimited":
        return U64
    return _whole(_number(text.lower(), what, _SIZES), text, what, 0, U64)


def parse_fixed(text: str, what: str, high: int = limits.RATE) -> int:
    """A decimal number from 0 to `high`, exactly, in parts of ONE."""
    value = _number(text, what, _MULTIPLES | {"/s": 1})
    parts, rest = divmod(value.numerator * ONE, value.denominator)
    if not 0 <= value.numerator <= high * value.denominator:
        raise invalid(f"{what} must be from 0 to {high:g}, not {text.strip()}")
    if rest:
        raise invalid(f"{what} is past the limit of {limits.DECIMALS} decimal places")
    return parts


def parse_share(text: str, what: str) -> int:
    if text.strip().endswith("%"):
        return parse_fixed(text.strip()[:-1], what, 100) // 100
    return parse_fixed(text, what, 1)


def format_fixed(value: int) -> str:
    whole, parts = divmod(value, ONE)
    return f"{whole}.{parts:0{limits.DECIMALS}}".rstrip("0").rstrip(".")


def parse_bool(text: str, what: str) -> bool:
    try:
        return _BOOLEANS[text.strip().lower()]
    except KeyError:
        raise invalid(f"{what} must be 0 or 1, not {quoted(text)}") from None


def parse_duration(text: str, what: str = "a duration") -> int:
    """Nanoseconds from 250ms, 1.5 s, 1m30s or a bare number of ns."""
    text = text.strip()
    if _BASED.fullmatch(text) or re.fullmatch(rf"[-+]?{_DECIMAL}", text):
        return parse_int(text, f"{what} in ns", high=limits.TIME_NS)
    limits.check(len(text), limits.NUMBER_CHARS, f"characters in {what}", errno.EINVAL)
    total, at = Fraction(0), 0
    while at == 0 or at < len(text):  # an empty text gets one turn, in which it is refused
        part = _DURATION_PART.match(text, at)
        name = part[2].lower() if part else ""
        unit = _TIME_UNITS.get(name) or _TIME_UNITS.get(name.removesuffix("s"))
        if not part or not unit:
            raise invalid(f"{what} must be like 250ms, 2s, 1h or bare ns, not {quoted(text)}")
        total += _number(part[1], what, {"": unit})
        at = part.end()
    return _whole(total, text, f"{what} in ns", 0, limits.TIME_NS)


def format_duration(ns: int) -> str:
    for unit in ("s", "ms", "us"):
        if ns and ns % _TIME_UNITS[unit] == 0:
            return f"{ns // _TIME_UNITS[unit]}{unit}"
    return f"{ns}ns"


def parse_range(text: str, what: str, high: int = U64) -> tuple[int, int]:
    """The first and last of a range such as 3-7. A lone number is both."""
    start, dash, end = text.partition("-")
    first = parse_int(start, what, high=high)
    if not dash:
        return first, first
    return first, parse_int(end, f"the end of a range that starts at {first}", first, high)


def parse_cpu_list(text: str, what: str = "a CPU list") -> list[int]:
    """The kernel's list format: 0-3,8."""
    cpus: set[int] = set()
    for part in filter(None, map(str.strip, text.split(","))):
        first, last = parse_range(part, f"a CPU in {what}", limits.CPUS - 1)
        cpus.update(range(first, last + 1))
    return sorted(cpus)


def format_cpu_list(cpus: Iterable[int]) -> str:
    runs: list[list[int]] = []
    for cpu in sorted(cpus):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1][1] = cpu
        else:
            runs.append([cpu, cpu])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)


def split_words(line: str) -> list[str]:
    """Split as a shell would."""
    if not any(special in line for special in "\"'\\"):
        return line.split()
    try:
        return shlex.split(line)
    except ValueError as error:
        raise invalid(f"cannot split {quoted(line)} into words: {str(error).lower()}") from None


def join_words(words: Iterable[str]) -> str:
    """The inverse of `split_words`, with quotes only where they are needed."""
    return " ".join(shlex.quote(word) if re.search(r"[\s\"'\\]", word) else word for word in words)


def shell_word(word: str) -> str:
    """Quoted for bash as printable text, even if it holds a newline or bytes that are not UTF-8."""
    if word.isprintable():
        return shlex.quote(word)
    escaped = encode(word).decode("latin-1").encode("unicode_escape").decode()
    return "$'" + escaped.replace("'", "\\'") + "'"


def parse_pairs(words: Iterable[str], keys: Collection[str], bare: str = "") -> dict[str, str]:
    """`key=value` words. A word without `=` is the value of `bare`, or else a flag set to 1."""
    pairs: dict[str, str] = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            key, value = (bare, word) if bare else (word, "1")
        if key not in keys:
            raise unknown("key", key, keys)
        if key in pairs:
            raise invalid(f"{key} is given twice")
        pairs[key] = value
    return pairs


def parse_bits(text: str, what: str, names: Mapping[str, int], prefix: str = "") -> int:
    """A bit mask, as a number or as names joined by commas or bars."""
    mask = 0
    for word in filter(None, map(str.strip, re.split("[,|]", text))):
        name = word.lower().removeprefix(prefix)
        if word[0].isdigit():
            mask |= parse_int(word, what)
        elif name in names:
            mask |= names[name]
        else:
            raise unknown(f"{what} bit", word, names)
    return mask


def clean_lines(data: bytes) -> list[str]:
    """The lines of a write, without byte-order marks, blank lines and surrounding space."""
    lines = []
    for raw in data.splitlines():
        limits.check(len(raw), limits.LINE_BYTES, "bytes in a line")
        try:
            line = raw.decode().lstrip("\N{BYTE ORDER MARK}").strip()
        except UnicodeDecodeError:
            raise PerfError(errno.EINVAL, f"{raw[:40]!r} is not UTF-8 text") from None
        if "\0" in line:
            raise invalid(f"{quoted(line)} holds a NUL byte; write UTF-8 text")
        if line:
            lines.append(line)
    return lines


def one_line(text: str) -> str:
    """A name may hold any byte, but must not end its line, by anyone's idea of a line break."""
    return "\N{REPLACEMENT CHARACTER}".join(readable(text).splitlines())


def key_values(pairs: Mapping[str, object]) -> str:
    return "".join(one_line(f"{key} {value}") + "\n" for key, value in pairs.items())

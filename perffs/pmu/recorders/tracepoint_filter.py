"""ftrace's filter language, as PERF_EVENT_IOC_SET_FILTER takes it: `pid != 7 && comm ~ "a*"`."""

import errno
import operator
import re
from collections import deque
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from perffs import limits
from perffs.abi.tracepoints import GENERIC_FIELDS, Field, Tracepoint, Values
from perffs.errors import PerfError, invalid, quoted
from perffs.text import encode, parse_cpu_list

Filter = Callable[[Values], bool]

_TOKEN = re.compile(r"""&&|\|\||[=!<>]=|"[^"]*"|'[^']*'|CPUS\{[^}]*\}|-?\w+|\S""")
_NUMBER = re.compile(r"-?(?:(?P<hex>0[xX][0-9a-fA-F]+)|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_CPUS = "CPUS{"
_LONGEST_TEXT = 255  # MAX_FILTER_STR_VAL


def _matches(text: str, pattern: str) -> bool:
    """filter_parse_regex: `!` negates it, and one that starts with a digit has no wildcards."""
    is_negated, pattern = pattern.startswith("!"), pattern.removeprefix("!")
    is_match = text == pattern if pattern[:1].isdigit() else fnmatchcase(text, pattern)
    return is_match != is_negated


_Compare = Callable[[Any, Any], Any]
_Operators = dict[str, _Compare]
_EQUALITY: _Operators = {"==": operator.eq, "!=": operator.ne}
_ON_TEXT: _Operators = _EQUALITY | {"~": _matches}
_ON_NUMBERS: _Operators = _EQUALITY | {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": operator.and_,
}
_ON_CPUS: _Operators = {
    "==": lambda number, cpus: {number} == cpus,
    "!=": lambda number, cpus: {number} != cpus,
    "&": lambda number, cpus: number in cpus,
}


def _refusal(reason: str) -> PerfError:
    return invalid(f"in the filter, {reason}", rule="parse_pred")


def parse_filter(text: str, tracepoint: Tracepoint) -> Filter:
    parser = _Parser(text, tracepoint)
    result = parser.alternatives(0)
    if parser.tokens:
        raise _refusal(f"{quoted(parser.tokens[0])} is not expected")
    return result


class _Parser:
    """`!` binds tightest, then `&&`, then `||`."""

    def __init__(self, text: str, tracepoint: Tracepoint) -> None:
        self.tokens = deque(_TOKEN.findall(text))
        self._fields = {field.name: field for field in (*GENERIC_FIELDS, *tracepoint.fields)}

    def _next(self, wanted: str) -> str:
        if not self.tokens:
            raise _refusal(f"{wanted} is missing at the end")
        return str(self.tokens.popleft())

    def _takes(self, token: str) -> bool:
        found = bool(self.tokens) and self.tokens[0] == token
        if found:
            self.tokens.popleft()
        return found

    def alternatives(self, depth: int) -> Filter:
        parts = [self._conjunction(depth)]
        while self._takes("||"):
            parts.append(self._conjunction(depth))
        return lambda values: any(part(values) for part in parts)

    def _conjunction(self, depth: int) -> Filter:
        parts = [self._term(depth)]
        while self._takes("&&"):
            parts.append(self._term(depth))
        return lambda values: all(part(values) for part in parts)

    def _term(self, depth: int) -> Filter:
        limits.check(depth, limits.NESTING, "levels in a filter", errno.EINVAL)
        if self._takes("!"):
            negated = self._term(depth + 1)
            return lambda values: not negated(values)
        if self._takes("("):
            inner = self.alternatives(depth + 1)
            if not self._takes(")"):
                raise _refusal("a parenthesis is not closed")
            return inner
        return self._comparison()

    def _comparison(self) -> Filter:
        name = self._next("a field")
        if name not in self._fields:
            raise _refusal(f"{quoted(name)} is none of the fields {', '.join(self._fields)}")
        field, sign = self._fields[name], self._next("a comparison")
        if sign not in (_ON_TEXT if field.is_text else _ON_NUMBERS):
            raise _refusal(f"{name} cannot be compared with {quoted(sign)}")
        token = self._next("a value")
        wanted: object
        if field.is_text:
            compare, wanted = _ON_TEXT[sign], _text(field, token)
        elif token.startswith(_CPUS):
            compare, wanted = _against_cpus(sign, token)
        else:
            compare, wanted = _ON_NUMBERS[sign], _number(field, token)
        return lambda values: bool(compare(values[name], wanted))


def _text(field: Field, token: str) -> str:
    if len(token) < 2 or token[0] not in "\"'":
        raise _refusal(f"{field.name} needs a string in quotes, not {quoted(token)}")
    text = token[1:-1]
    if len(encode(text)) > _LONGEST_TEXT:
        raise _refusal(f"a string can have at most {_LONGEST_TEXT} bytes")
    return text


def _number(field: Field, token: str) -> int:
    """It must fit 64 bits, and is then cast to the field's type."""
    number = _NUMBER.fullmatch(token)
    if not number:
        raise _refusal(f"{field.name} needs a number, not {quoted(token)}")
    value = int(token, 16 if number["hex"] else 8 if number["octal"] else 10)
    try:
        data = value.to_bytes(8, "little", signed=field.is_signed)
    except OverflowError:
        raise _refusal(f"{token} is out of range for {field.name}") from None
    return int.from_bytes(data[: field.size], "little", signed=field.is_signed)


def _against_cpus(sign: str, token: str) -> tuple[_Compare, set[int]]:
    """do_filter_scalar_cpumask: `&` is membership, and a number equals only a set of one."""
    cpus = set(parse_cpu_list(token.removeprefix(_CPUS).removesuffix("}"), "the filter"))
    if not cpus or sign not in _ON_CPUS:
        raise _refusal(f"CPUS needs a list in braces, and one of {', '.join(_ON_CPUS)}")
    return _ON_CPUS[sign], cpus

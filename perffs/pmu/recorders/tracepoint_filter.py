"""ftrace's filter language, as PERF_EVENT_IOC_SET_FILTER takes it: `pid != 7 && comm ~ "a*"`."""

import errno
import operator
import re
from collections import deque
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

from perffs import limits
from perffs.abi.tracepoints import Field, Tracepoint, Values
from perffs.errors import PerfError, invalid, quoted

Filter = Callable[[Values], bool]

_TOKEN = re.compile(r"""&&|\|\||[=!<>]=|"[^"]*"|'[^']*'|-?\w+|\S""")
_NUMBER = re.compile(r"-?(?:(?P<hex>0[xX][0-9a-fA-F]+)|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_Operators = dict[str, Callable[[Any, Any], Any]]
_EQUALITY: _Operators = {"==": operator.eq, "!=": operator.ne}
_ON_TEXT: _Operators = _EQUALITY | {"~": fnmatchcase}
_ON_NUMBERS: _Operators = _EQUALITY | {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": operator.and_,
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
        self._fields = {field.name: field for field in tracepoint.fields}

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
        compare = (_ON_TEXT if field.is_text else _ON_NUMBERS).get(sign)
        if compare is None:
            raise _refusal(f"{name} cannot be compared with {quoted(sign)}")
        wanted = _operand(field, self._next("a value"))
        return lambda values: bool(compare(values[name], wanted))


def _operand(field: Field, token: str) -> int | str:
    if field.is_text:
        if len(token) < 2 or token[0] not in "\"'":
            raise _refusal(f"{field.name} needs a string in quotes, not {quoted(token)}")
        return token[1:-1]
    number = _NUMBER.fullmatch(token)
    if not number:
        raise _refusal(f"{field.name} needs a number, not {quoted(token)}")
    return int(token, 16 if number["hex"] else 8 if number["octal"] else 10)

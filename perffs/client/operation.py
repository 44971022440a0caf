"""Methods that are written once, and are plain on a `Box` and awaited on an `AsyncBox`."""

import functools
import types
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from perffs.host.channel import finished

__tracebackhide__ = True  # a refusal's traceback, in pytest, ends at the caller's line

P = ParamSpec("P")
T = TypeVar("T")


class Blocking:
    """Marks the classes whose operations return their result."""


class Awaited:
    """Marks the classes whose operations are coroutines."""


class operation(Generic[P, T]):
    def __init__(self, body: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> None:
        @functools.wraps(body)
        def blocking(*arguments: Any, **keywords: Any) -> T:
            return finished(body(*arguments, **keywords))

        self.body = body
        self._blocking = blocking

    @overload
    def __get__(self, subject: Blocking, owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, subject: Awaited, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, subject: None, owner: type) -> Callable[..., Any]: ...
    def __get__(self, subject: object, owner: type) -> Callable[..., Any]:
        function = self._blocking if issubclass(owner, Blocking) else self.body
        return function if subject is None else types.MethodType(function, subject)

"""The kinds of node that the tree is made of."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

# A long request, which whoever serves it drives piece by piece.
Work = Iterator[None]
Content = str | bytes | Iterator[bytes]


def finish(work: Work) -> None:
    deque(work, maxlen=0)


class Scope:
    """A directory with its own `error` file, which can be removed while files in it are open."""

    def __init__(self) -> None:
        self.error = ""
        self.gone = False


class File(NamedTuple):
    """Read as a snapshot of `show`; each line written is one call of `store`."""

    show: Callable[[], Content] | str | None = None
    store: Callable[[str], Work | None] | None = None
    # Work that has to be done first, when the clock is to move before the request is made.
    before_show: Callable[[], Work] | None = None
    before_store: Callable[[str], Work] | None = None
    sized: bool = False  # reports its true size even in real time, so `show` must be cheap
    # If `show` has effects: what it would give, without them. None if that cannot be known.
    peek: Callable[[], Content | None] | None = None
    # Another way to its size. Unless told that it must, it may give None for too costly.
    size: Callable[[bool], int | None] | None = None
    before_size: Callable[[], Work] | None = None  # work to do first, if it must
    mappable: bool = False  # also sized, and frozen while it is open
    grows: bool = False  # a reader who has met its end can wait for more
    dropped: Callable[[], int] | None = None  # the bytes that have left its front so far
    journaled: bool = True
    journal_reads: bool = False
    lasting: bool = False  # an open handle still reads once its directory has been removed


class ListFile(NamedTuple):
    """A line for each item. `apply` takes new items and whether they replace the old."""

    items: Callable[[], Iterable[object]]
    parse: Callable[[str], Any]
    apply: Callable[[Sequence[Any], bool], None]


class Reader(Protocol):
    """An open Stream."""

    def read(self, size: int) -> bytes: ...

    def poll(self, waiter: Callable[[], None] | None) -> int: ...

    def close(self) -> None: ...


class Stream(NamedTuple):
    """Reading consumes. `open` is told of the bytes that each read takes."""

    open: Callable[[Callable[[int], None]], Reader]
    journal_path: str
    # Takes the bytes of one write. They go in the journal as hex, written to `hex_path`.
    store: Callable[[bytes], None] | None = None
    hex_path: str = ""


class Link(NamedTuple):
    target: str


class Dir:
    """A fixed set of entries, unless the functions say otherwise."""

    def __init__(
        self,
        entries: Mapping[str, Node] | None = None,
        *,
        names: Callable[[], Iterable[str]] | None = None,
        find: Callable[[str], Node | None] | None = None,
        mkdir: Callable[[str], None] | None = None,
        rmdir: Callable[[str], None] | None = None,
        before_rmdir: Callable[[str], Work] | None = None,
        scope: Scope | None = None,
        volatile: bool = False,
    ) -> None:
        self.entries = dict(entries or {})
        self.names = names or self.entries.keys
        self.find = find or self.entries.get
        self.mkdir = mkdir
        self.rmdir = rmdir
        self.before_rmdir = before_rmdir
        self.scope = scope
        self.volatile = volatile  # entries come and go, so nobody may cache them

    def graft(self, path: str, node: Node) -> None:
        """Add a node below this directory, with the directories on the way."""
        name, _, rest = path.partition("/")
        if not rest:
            self.entries[name] = node
            return
        below = self.entries.setdefault(name, Dir())
        assert isinstance(below, Dir)
        below.graft(rest, node)


Node = File | ListFile | Stream | Link | Dir


def table_dir(
    table: Mapping[str, Callable[[T], Node]], subject: T, scope: Scope | None = None
) -> Dir:
    """One of many directories of the same shape. Its nodes are made only when looked up."""

    def find(name: str) -> Node | None:
        return table[name](subject) if name in table else None

    return Dir(names=table.keys, find=find, scope=scope)


def line(value: Callable[[], object], store: Callable[[str], Work | None] | None = None) -> File:
    """A file of one short line, as in sysfs."""
    return File(lambda: f"{value()}\n", store, sized=True)

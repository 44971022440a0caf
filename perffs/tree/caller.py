"""The user of the tree, as the kernel sees a caller."""

from perffs.errors import PerfError
from perffs.kernel import Buffer, Caller, EventFile, NotFound
from perffs.tree.tree import Tree
from perffs.world.memory import AddressSpace
from perffs.world.task import DEFAULT_MEMLOCK, Cpu, Task

CGROUP_FD = 0  # stands for the directory of `cgroup`


class TreeCaller(Caller):
    """One request's. It lends the request's names descriptors, and its values a memory."""

    def __init__(
        self,
        tree: Tree,
        data: bytes = b"",
        *,
        uid: int = 0,
        task: Task | None = None,
        cpu: Cpu | None = None,
        cgroup: str = "/",
    ) -> None:
        """`data` lies at address 0."""
        super().__init__(Buffer(data))
        self._tree = tree
        self._uid = uid
        self._task = task
        self._cpu = cpu
        self._cgroup = cgroup
        self._names: list[tuple[str, str]] = []

    @property
    def uid(self) -> int:
        return self._uid

    @property
    def task(self) -> Task | None:
        return self._task

    @property
    def cpu(self) -> Cpu | None:
        return self._cpu or super().cpu

    def fd_of(self, name: str, role: str) -> int:
        """A number for a slot's name. Whether it names an event is for the kernel to ask."""
        self._names.append((name, role))
        return len(self._names) - 1

    def fget(self, fd: int, role: str) -> EventFile:
        try:
            return self._tree.slot(*self._names[fd]).opened()
        except PerfError as error:
            raise NotFound(error.reason) from None

    def cgroup_of(self, fd: int) -> str:
        return self._cgroup


class RingMapper(TreeCaller):
    """A user who measures a process of their own maps the ring from that process.

    Any other ring is mapped by one imaginary process for each user.
    """

    def __init__(self, tree: Tree, uid: int, measured: Task | None, memlock: int | None) -> None:
        super().__init__(tree, uid=uid)
        if measured and measured.memory and measured.uid == uid:
            self._mm, usual = measured.memory, measured.memlock
        else:
            self._mm, usual = tree.user_processes.setdefault(uid, AddressSpace()), DEFAULT_MEMLOCK
        self._memlock = usual if memlock is None else memlock

    @property
    def mm(self) -> AddressSpace:
        return self._mm

    @property
    def memlock(self) -> int:
        return self._memlock

"""sys/: the PMUs, laid out as in sysfs."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial

from perffs.abi.elf import build_id_note
from perffs.config.pmu_files import texts
from perffs.pmu.base import Driver
from perffs.text import NS_PER_MS, parse_int
from perffs.tree.linux.topology import system_dir
from perffs.tree.nodes import Dir, File, Link, line
from perffs.tree.tree import Tree


def _pmu_dir(tree: Tree, pmu: Driver) -> Dir:
    spec = pmu.spec

    def ending(path: str) -> str:
        return "" if any(fnmatchcase(path, pattern) for pattern in spec.no_newline) else "\n"

    def set_interval(text: str) -> None:
        interval = parse_int(text, "perf_event_mux_interval_ms", 1, 2**31 - 1) * NS_PER_MS
        tree.kernel.set_mux_interval(pmu, interval)

    def set_rdpmc(text: str) -> None:
        """set_attr_rdpmc. The setting is one for all kinds of core."""
        setting = parse_int(text, "rdpmc", 0, 2)
        for driver in tree.drivers.values():
            if driver.has_rdpmc_file:
                driver.attr_rdpmc = setting

    directory = Dir()
    for path, text in ({"type": str(pmu.type)} | texts(pmu.strings(), spec)).items():
        if path.endswith("/"):
            directory.graft(path[:-1], Dir())
        else:
            directory.graft(path, File(text + ending(path)))
    for path, digits in spec.hex_files.items():
        directory.graft(path, File(partial(bytes.fromhex, digits), sized=True))
    for name, cpus in pmu.cpu_files().items():
        directory.graft(name, File(partial(_ended, cpus, ending(name)), sized=True))
    if pmu.has_rdpmc_file:
        setting = partial(_ended, lambda: str(pmu.attr_rdpmc), ending("rdpmc"))
        directory.graft("rdpmc", File(setting, set_rdpmc, sized=True))
    if tree.kernel.release.has("sysfs.mux_interval"):
        interval = line(lambda: pmu.mux_interval // NS_PER_MS, set_interval)
        directory.graft("perf_event_mux_interval_ms", interval)
    return directory


def _ended(text: Callable[[], str], ending: str) -> str:
    return text() + ending


def sys_dir(tree: Tree) -> Dir:
    root, pmus = Dir(), tree.drivers
    links = {name: Link(f"../../../devices/{name}") for name in pmus}
    root.graft("bus/event_source/devices", Dir(links))
    root.graft("devices", Dir({name: _pmu_dir(tree, pmu) for name, pmu in pmus.items()}))
    root.graft("devices/system", system_dir(tree.world))
    notes = File(lambda: build_id_note(tree.world.symbols.kernel_build_id()), sized=True)
    root.graft("kernel/notes", notes)
    return root

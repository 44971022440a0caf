"""From a host's sysfs, or a copy of it, to a machine file."""

from pathlib import Path

from perffs.config import schema
from perffs.config.capture import caches, facts, pmus
from perffs.config.capture.source import Source
from perffs.config.capture.toml_text import comment, render

_HEADER = (
    "Written by perffs capture. sysfs gives a PMU's strings, but not its counters, its"
    " constraints or any rate, so those are illustrative. Comments say what was inferred."
)


def capture(directory: Path | None) -> str:
    """The text of a machine file. None stands for this host."""
    source = Source(directory)
    folders = source.pmus()
    cpuinfo = facts.parse_cpuinfo(source.proc("cpuinfo"))
    like = facts.nearest_machine(folders, cpuinfo)
    tables = pmus.describe(folders, like)
    topology = facts.topology(source, tables)
    pmus.share_out_cpus(tables, topology.table["cpus"])
    top = {"format": schema.FORMAT, "description": "a captured machine"}
    sections = [
        facts.platform(source, like, tables, top),
        facts.identity(cpuinfo, like),
        topology,
        *caches.describe(source, topology),
        pmus.rates(tables, like),
        *pmus.folded(tables),
    ]
    head = "".join(map(comment, [_HEADER, *source.notes]))
    return head + "\n".join(render(section) for section in sections if section.table)

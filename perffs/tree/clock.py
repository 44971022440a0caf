"""clock/: simulated time."""

from perffs import limits
from perffs.errors import invalid, unknown
from perffs.text import parse_duration
from perffs.tree.nodes import Dir, File, Work
from perffs.tree.tree import Tree

_MODES = ("manual", "realtime")


def clock_dir(tree: Tree) -> Dir:
    def advance(text: str) -> Work:
        duration = parse_duration(text, "an advance")
        if tree.clock.realtime:
            raise invalid("the clock follows real time; write manual to clock/mode to step it")
        limits.check(tree.world.now + duration, limits.TIME_NS, "nanoseconds")
        return tree.clock.advance(duration)

    def set_mode(text: str) -> None:
        if text not in _MODES:
            raise unknown("clock mode", text, _MODES)
        tree.clock.set_realtime(text == "realtime")

    return Dir(
        {
            "now": File(lambda: f"{tree.world.now}\n"),
            "advance": File(store=advance, journaled=False),
            "mode": File(
                lambda: _MODES[tree.clock.realtime] + "\n", set_mode, sized=True, journaled=False
            ),
        }
    )

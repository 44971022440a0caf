"""Who hears of a program's ptrace stops, in order."""

from perffs.run.calls.debuggers import Debuggers
from perffs.run.calls.detour import Detour
from perffs.run.calls.dumpable import Dumpability
from perffs.run.calls.events.passing import EventsInFlight
from perffs.run.calls.events.ring import DataPageFaults
from perffs.run.calls.restart.interrupted import (
    InterruptedSleeps,
    InterruptedTraps,
    PostponedSignals,
)
from perffs.run.calls.restart.transfers import ShortTransfers
from perffs.run.crashes import Crashes
from perffs.run.identity.processor import Processor
from perffs.run.identity.procfiles import ProcFiles
from perffs.run.session import Session
from perffs.run.threads.follower import TaskFollower
from perffs.run.trap.observer import Observer


def observers_for(
    session: Session, executor: Observer | None, heirs: Observer | None
) -> list[Observer]:
    """The last two are the instruction engine's."""
    return [
        session.low_descriptors,  # first, since it takes its marks out of the registers
        Detour(),
        Debuggers(session),
        PostponedSignals(),
        InterruptedTraps(session),
        InterruptedSleeps(),
        ShortTransfers(),
        EventsInFlight(session),
        DataPageFaults(session),
        session.pids,
        Dumpability(),
        Crashes(session.program.recorder),
        *([executor] if executor else []),
        Processor(session),
        ProcFiles(session),
        TaskFollower(session),  # late, so that another can hide an exec from the machine
        *([heirs] if heirs else []),
    ]

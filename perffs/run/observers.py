"""Who hears of a program's ptrace stops, in order."""

from perffs.run.calls.interrupted import InterruptedCalls
from perffs.run.session import Session
from perffs.run.threads.follower import TaskFollower
from perffs.run.trap.observer import Observer


def observers_for(session: Session) -> list[Observer]:
    return [
        InterruptedCalls(session),
        session.low_descriptors,
        TaskFollower(session),  # last, so that another can hide an exec from the machine
    ]

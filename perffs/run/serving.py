"""Answering one program's trapped calls and stops, for as long as it runs."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from perffs.run import abilities
from perffs.run.calls import detour
from perffs.run.calls.server import CallServer
from perffs.run.family import Family
from perffs.run.observers import observers_for
from perffs.run.session import Session
from perffs.run.ticker import Ticker
from perffs.run.trap import seccomp
from perffs.run.trap.listener import Listener


def needs_detour(family: Family, *, traced: bool) -> bool:
    """Warns if it needs one and can have none. The program has the outer filters that we have."""
    try:
        seccomp.check_not_outranked()
    except OSError as error:
        if traced and detour.is_open():
            return True
        lack = abilities.PERF_EVENT_OPEN._replace(lost="programs can open no event")
        family.warn(str(lack.lacking(error.errno or 0)))
    return False


@contextlib.contextmanager
def serving(
    session: Session, listener: Listener, ticker: Ticker, engine: Path | None
) -> Iterator[None]:
    daemon, dispatcher, table = session.daemon, session.dispatcher, session.table
    executor = heirs = None
    if engine:
        from perffs.run.engine.executor import Executor, Heirs  # which is slow to load

        executor = Executor(session, engine)
        heirs = Heirs(session, executor)
    session.family.observers += observers_for(session, executor, heirs)

    def notice_closes(_: int) -> None:
        daemon.set_time()
        table.notice_closes()

    dispatcher.add(listener.fd, CallServer(session, listener).serve_next)
    # Added last and so served first: an open that follows a close must find its counter free.
    dispatcher.add(table.closes.fileno(), notice_closes)
    ticker.tables.append(table)
    try:
        yield
    finally:
        ticker.tables.remove(table)
        dispatcher.remove(table.closes.fileno())
        dispatcher.remove(listener.fd)
        daemon.set_time()
        table.close_all()
        listener.close()
        session.threads.forget(session.family)
        if executor:
            executor.close()

"""The entry points of perffs-list, perffs-stat and perffs-record, the shell scripts beside this."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(script: str) -> NoReturn:
    # Python ignores these two, and an ignored signal would stay so in the script.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv("/bin/sh", ["sh", str(Path(__file__).with_name(script)), *sys.argv[1:]])


def perffs_list() -> NoReturn:
    _become("perffs-list")


def perffs_stat() -> NoReturn:
    _become("perffs-stat")


def perffs_record() -> NoReturn:
    _become("perffs-record")

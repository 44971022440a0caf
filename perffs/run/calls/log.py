"""The log of a program's perf calls, as JSON Lines."""

import json
import os
from collections.abc import Callable

from perffs.errors import PerfError, errno_name
from perffs.run.trap.listener import Answer, Call
from perffs.world.world import World


class CallLog:
    def __init__(self, fd: int, world: World, warn: Callable[[str], object]) -> None:
        self._fd: int | None = fd
        self._world = world
        self._warn = warn

    def call(self, call: Call, result: Answer, error: PerfError | None) -> None:
        fields = {"tid": call.tid, "call": call.name, **(call.details or {})}
        if error:
            fields["result"] = -1
            if error.rule:
                fields["rule"] = error.rule
            fields |= {"errno": errno_name(error.code), "reason": error.reason}
        else:
            fields["result"] = result if isinstance(result, int) else None
            if call.data:
                fields["data"] = memoryview(call.data).cast("Q").tolist()
        self.write(fields)

    def closed(self, event_name: str) -> None:
        self.write({"call": "close", "event": event_name, "result": 0})

    def write(self, fields: dict[str, object]) -> None:
        line = (json.dumps({"time": self._world.now, **fields}) + "\n").encode()
        try:
            while line and self._fd is not None:
                line = line[os.write(self._fd, line) :]
        except OSError as error:
            self._fd = None
            self._warn(f"the trace of calls ends here: {error.strerror}")

"""perffs tail"""

import errno
import os
import select
import signal
import sys
from pathlib import Path

import click

from perffs.client.spelling import parse_key_values
from perffs.errors import MOUNT_GONE, StartError

_READ_BYTES = 1 << 17
# A wake-up comes only at the watermark, and a person wants to see each record.
_LOOK_MS = 100


def _open_ring(event: Path, name: str) -> int:
    try:
        status = parse_key_values((event / "status").read_text(errors="replace"))
        if status.get("state") == "FREE":
            raise StartError(f"no event has been opened in {event}")
        if status.get("ring_size") == 0:
            raise StartError(f"{event} has no ring; open it with sample_period=N or pages=N")
        return os.open((event / os.readlink(event / "ring")).with_name(name), os.O_RDONLY)
    except OSError as error:
        if error.errno == errno.EBUSY:
            raise StartError(f"the ring of {event} already has a reader") from None
        raise StartError(f"{event} is not an event's directory: {error.strerror}") from None


@click.command("tail")
@click.argument("event", metavar="EVENT_DIR", type=click.Path(path_type=Path))
@click.option("--raw", is_flag=True, help="Write the records' bytes, not JSON Lines.")
def command(event: Path, raw: bool) -> None:
    """Follow an event's ring until it hangs up.

    This consumes the records.

    \b
    Examples:
      perffs tail /tmp/perf/events/s | jq .ip
      perffs tail --raw /tmp/perf/events/s > records.bin
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    ring = _open_ring(event, "bytes" if raw else "json")
    poller = select.poll()
    poller.register(ring, select.POLLIN)
    hung_up = False
    try:
        while True:
            while data := os.read(ring, _READ_BYTES):
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            if hung_up:
                return
            hung_up = any(mask & ~select.POLLIN for _, mask in poller.poll(_LOOK_MS))
    except OSError as error:
        if error.errno not in MOUNT_GONE:
            raise  # such as a full disk behind standard output, which is no fault of the event's
        # A daemon that stops in good order hangs up first.
        why = "the daemon has gone, and with it any records that were unread"
        raise StartError(f"{event}: {why}") from None

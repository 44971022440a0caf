"""The twin's ring: one record at a time, with its own encoder."""

import struct

PAGE = 4096
LOST, EXIT, THROTTLE, UNTHROTTLE, FORK, SAMPLE = 2, 4, 5, 6, 7, 9
SAMPLE_TYPE = "tid,time,id,stream_id,cpu,period"


def record(kind, misc, body):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def identity(event, task, time):
    """The fields that a sample and a trailer both have, in their common order."""
    ids = (event.root.id, event.id)
    return struct.pack("<IIQQQII", task.pid, task.tid, time, *ids, task.cpu, 0)


def splitmix(key, index):
    x = (key + index * 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


class SlowRing:
    def __init__(self, pages, overwrite, backward):
        self.size, self.overwrite, self.backward = pages * PAGE, overwrite, backward
        self.unread = []  # oldest first
        self.used = self.written = self.pending = self.mark = self.samples = 0
        self.paused = self.ready = False

    def offer(self, event, data, trailer):
        owed = []
        if self.pending:
            owed = [record(LOST, 0, struct.pack("<QQ", event.root.id, self.pending) + trailer)]
        records = [data, *owed] if self.backward else [*owed, data]
        length = sum(map(len, records))
        if self.paused or (not self.overwrite and length > self.size - self.used - 1):
            self.pending += 1
            event.root.lost += 1
            return False
        self.pending = 0
        self.unread += records
        self.used += length
        self.written += length
        while self.used > self.size:
            self.used -= len(self.unread.pop(0))
        if self.written - self.mark > self.size // 2:
            self.mark += self.size // 2
            self.ready = True
        return True

    def count_sample(self, wakeup_events):
        if wakeup_events:
            self.samples += 1
            if self.samples >= wakeup_events:
                self.samples %= wakeup_events
                self.ready = True

    def drain(self):
        records, self.unread, self.used = self.unread, [], 0
        return b"".join(records[::-1] if self.backward else records)

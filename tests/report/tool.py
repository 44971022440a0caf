"""A program that is no process, so that every number in its report is exact."""

from perffs.report.recorder import Recorder
from tests.kernel.programs import DATA, Program


class Tool(Program):
    """It is task 100, at 1,000 cycles and branches a microsecond, and its door keeps a report."""

    def __init__(self, box, cpu=0):
        box.spawn(100, comm="app", cpu=cpu, rates={"cycles": 1e9, "branches": 1e9})
        super().__init__(box)
        self.box = box
        self.recorder = Recorder(box.kernel, "app", wants_picture=True)

    def open_at(self, *arguments):
        with self.kernel.perf_event_open(self, *arguments) as file:
            fd = 3 + len(self.files)
            self.files[fd] = file
            file.set_name(f"@100.{fd - 2}")
        self.recorder.opened(self.files[fd])
        return fd

    def read(self, *fds):
        return [self.files[fd].read_into(self.memory, DATA, 1024) for fd in fds]

    def close(self, fd):
        self.recorder.closing(self.files[fd])
        self.files[fd].release()

    def report(self):
        self.kernel.check_invariants()
        return self.recorder.report()

    def findings(self):
        return [(one.kind, one.level, one.event) for one in self.report().findings]

    def type_of(self, pmu):
        return int(self.box.text(f"sys/devices/{pmu}/type"))

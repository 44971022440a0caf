import signal
import subprocess
from pathlib import Path

import pytest

import perffs.shell
from tests.support.commands import require, run

SHELL = Path(perffs.shell.__file__).parent

HYBRID = """
[topology]
cpus = 4

[[pmu]]
name = "cpu_core"
driver = "cpu"
type = 4
counters = 4
cpus = "0-1"
format = { event = "config:0-7" }
events = { cpu-cycles = "event=0x3c", instructions = "event=0xc0" }

[[pmu]]
name = "cpu_atom"
driver = "cpu"
counters = 4
cpus = "2-3"
format = { event = "config:0-7" }
events = { cpu-cycles = "event=0x3c", instructions = "event=0xc0" }
"""


class Tools:
    """The scripts under dash, on one mount. Each run must leave no slot behind."""

    def __init__(self, tree, directory):
        self.tree, self.directory = tree, directory

    def run(self, tool, *arguments, check=True):
        command = ["dash", SHELL / f"perffs-{tool}", *arguments]
        done = run(*command, check=check, cwd=self.directory, env={"PERFFS": self.tree.path})
        assert self.tree.listdir("events") == []
        return done

    def counts(self, *arguments):
        """Each row's (value, unit, event, time running, percent)."""
        lines = self.run("stat", "-x", "|", *arguments).stdout.splitlines()
        return [tuple(line.split("|")) for line in lines]

    def report(self, *arguments, data="perf.data"):
        require("perf")
        options = ["--stdio", "-i", data, "--symfs", f"{data}.symfs", *arguments]
        return run("perf", "report", *options, cwd=self.directory).stdout

    def signalled(self, number, tool, *arguments):
        """Run for an hour, and send the signal once an event is counting."""
        process = subprocess.Popen(
            ["dash", SHELL / f"perffs-{tool}", "-M", self.tree.path, *arguments, "1h"],
            cwd=self.directory,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        )
        try:
            while process.poll() is None and not self._counted():
                pass
            process.send_signal(number)
            output = process.communicate(timeout=60)[0]
        finally:
            process.kill()
        assert self.tree.listdir("events") == []
        return process.returncode, output

    def _counted(self):
        counts = (path.read_text() for path in self.tree.path.glob("events/*.leader/count"))
        return any(count and int(count.split()[0]) > 10**7 for count in counts)


@pytest.fixture
def tools(mount, tmp_path):
    require("dash")
    directory = tmp_path / "work dir"
    directory.mkdir()
    return lambda *flags: Tools(mount(*flags), directory)


@pytest.fixture
def demo(tools):
    """The demo scenario: 4242 is alone on CPU 0, at 2e9 cycles and 3e9 instructions a second."""
    return tools()


@pytest.fixture
def hybrid(tools, tmp_path):
    (tmp_path / "hybrid.toml").write_text(HYBRID)
    return tools("--machine", tmp_path / "hybrid.toml")

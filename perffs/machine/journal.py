"""Every change so far, as a scenario that replays it."""

from perffs import limits
from perffs.config import scenario
from perffs.config.options import Setup
from perffs.config.scenario import Step
from perffs.text import encode
from perffs.world.world import World

# Steps become text as they come, so that no look at a long journal holds up other requests.
_MOST_UNRENDERED = 256


class Journal:
    def __init__(self, setup: Setup, world: World) -> None:
        self.setup = setup
        self.world = world
        self.recording = False
        self.incomplete = ""  # why a replay would differ
        self._text = bytearray()  # of the steps that have been rendered
        self._steps: list[Step] = []
        self._count = self._bytes = 0

    def record(self, action: str, path: str, value: str | None = None) -> None:
        if not self.recording:
            return
        step = Step(self.world.now, action, path, value)
        if action == "consume" and self._add_to_last(step):
            return
        self._count += 1
        self._bytes += len(path) + len(value or "")
        if self._count > limits.JOURNAL_STEPS or self._bytes > limits.JOURNAL_BYTES:
            self.stop(
                f"it is full, at {limits.JOURNAL_STEPS} steps or {limits.JOURNAL_BYTES} bytes"
            )
        else:
            self._steps.append(step)
            if len(self._steps) > _MOST_UNRENDERED:
                self._render()

    def _add_to_last(self, step: Step) -> bool:
        """Reads of one ring at one time are one step, whose value is the sum of their bytes."""
        last = self._steps[-1] if self._steps else None
        if last is None or (last.time, last.action, last.path) != (step.time, "consume", step.path):
            return False
        self._steps[-1] = step._replace(value=str(int(last.value or 0) + int(step.value or 0)))
        return True

    def stop(self, why: str) -> None:
        if self.recording:
            self.recording = False
            self.incomplete = f"recording stopped at {self.world.now} ns, because {why}"

    def _render(self) -> None:
        self._text = self._text or bytearray(encode(scenario.start_text(self.setup.scenario)))
        # The last step stays open, since more of the ring may be consumed into it.
        self._text += encode("".join(map(scenario.step_text, self._steps[:-1])))
        del self._steps[:-1]

    def text(self) -> bytes:
        self._render()
        flags = self.setup.options.replay_flags()
        header = [
            "A perffs journal. To replay it, save it as FILE and run:",
            f"  perffs mount DIR --scenario FILE {flags}",
            f"  echo {self.world.now} > DIR/clock/advance",
            f"options: {flags}",
            f"end: {self.world.now}",
            *([f"This journal is incomplete: {self.incomplete}."] if self.incomplete else []),
        ]
        comments = "".join(f"# {line}\n" for line in header)
        return encode(comments) + self._text + encode("".join(map(scenario.step_text, self._steps)))

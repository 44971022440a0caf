"""perffs sweep, a few rows at a time. whole_sweeps.py runs every row."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys

import pytest

from perffs.cli import cli
from perffs.cli.sweep import _print_rows
from perffs.config.options import Options, load
from perffs.machine.system import System
from perffs.report.model import Finding
from perffs.sweep.conditions import CONDITIONS
from perffs.sweep.trial import Row
from tests.support.commands import PERFFS, perffs, run
from tests.support.processes import ending
from tests.sweep.rows import PLANTED, findings, sweep


@pytest.mark.parametrize(("name", "condition", "status", "found"), PLANTED)
def test_a_planted_bug_shows_in_its_row(client, tmp_path, name, condition, status, found):
    exit_status, rows = sweep("--only", condition, "--", client(name), cwd=tmp_path)

    assert (rows[condition]["status"], findings(rows[condition])) == (status, found)
    assert exit_status == (status != 0 or any(level == "error" for _, level in found))


def test_a_refusal_that_the_program_reports_is_no_fault(client):
    done = perffs("sweep", "--only", "no-pmu,baseline", "--", client("no_pmu", fixed=True))

    lines = done.stdout.splitlines()
    assert [line.split()[:2] for line in lines[1:3]] == [["baseline", "ok"], ["no-pmu", "exit"]]
    assert lines[-3:] == ["  | open: No such file or directory", "", "No faults found."]


@pytest.mark.parametrize(("afterwards", "status"), [("exit", 1), ("true", 0)])
def test_a_crash_behind_a_script_is_a_fault_if_the_script_fails(client, afterwards, status):
    script = f"ulimit -c 0; sleep 1000 & kill $!; {client('no_pmu')} || {afterwards}"

    exit_status, rows = sweep("--only", "no-pmu", "--", "sh", "-c", script)

    (finding,) = rows["no-pmu"]["findings"]
    assert list(finding.values()) == ["crashed", "note", "no_pmu", "this process died of SIGABRT"]
    assert exit_status == status


def test_the_command_of_a_row_reproduces_it(client):
    program = (client("oversized_group"), "an argument's quotes")
    _, rows = sweep("--only", "watchdog", "--step", "10ms", "--", *program)

    again = run("sh", "-c", rows["watchdog"]["command"])

    assert shlex.split(rows["watchdog"]["command"])[-1] == program[-1]
    assert f"cycles:u: {rows['watchdog']['findings'][0]['text']}\n" in again.stderr


def test_the_command_of_a_row_is_one_line_whatever_its_arguments_hold():
    argument = os.fsdecode(b"two\nlines \x1b[2J\xff")
    command = CONDITIONS["baseline"].command_line(["echo", argument])

    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {command}"]).split(b"\0")

    assert command.isprintable()
    assert words[-2] == os.fsencode(argument)


def test_a_hung_command_is_ended_and_reported(tmp_path):
    hangs = "trap '' TERM; echo $$ > pid; exec sleep 1000"

    status, rows = sweep("--only", "arm", "--timeout", 1, "--", "sh", "-c", hangs, cwd=tmp_path)

    assert (status, rows["arm"]["status"]) == (1, "hung")
    # It may be gone already or, on a loaded host, not have got as far as writing its pid.
    with contextlib.suppress(FileNotFoundError, ValueError, ProcessLookupError):
        pid = int((tmp_path / "pid").read_text())
        with ending(pid):
            pass


def test_a_command_that_kills_its_whole_group_is_a_row_like_any_other():
    status, rows = sweep("--only", "baseline", "--", "sh", "-c", "kill -KILL 0")

    assert (status, rows["baseline"]["status"]) == (1, "SIGKILL")


@pytest.mark.parametrize("ending_signal", [signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_sweep_leaves_no_program(tmp_path, ending_signal):
    os.mkfifo(tmp_path / "pid")
    command = [*PERFFS, "sweep", "-j1", "--", "sh", "-c", "echo $$ > pid; exec sleep 1000"]
    command = ["env", "--default-signal", *command]  # pytest may be running under nohup

    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as sweeping:
        with ending(int((tmp_path / "pid").read_text())):
            sweeping.send_signal(ending_signal)
        assert sweeping.wait(30) != 0


@pytest.mark.parametrize("condition", CONDITIONS.values(), ids=CONDITIONS)
def test_every_condition_boots(condition):
    command = cli.get_command(None, "run")
    given = command.make_context("run", condition.arguments(["true"])).params
    fields = {name: given.get(name) for name in Options.__struct_fields__}

    system = System(load(Options(**{k: v for k, v in fields.items() if v is not None})))

    assert system.world.online()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--only", "hybird", "--", "true"], 2, "did you mean 'hybrid'?"),
        (["--timeout", "soon", "--", "true"], 2, "must be a time such as 30s"),
        ([], 2, "give a command to run"),
        (["--", "nonesuch"], 127, "cannot run 'nonesuch': command not found"),
    ],
)
def test_a_mistake_is_named(arguments, status, message):
    done = perffs("sweep", *arguments, check=False)

    assert done.returncode == status
    assert message in done.stderr


def test_a_narrow_terminal_gets_the_commands_below_the_table(capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "50")
    monkeypatch.setenv("NO_COLOR", "1")
    finding = Finding(kind="lost", level="note", event="cycles", text="many words " * 9)
    command = CONDITIONS["arm"].command_line(["tool"])

    _print_rows([Row("arm", 0, [finding], command, 1, "")])

    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split() == ["arm", "ok", "lost", "(note)"]
    assert lines[-3] == "  $ perffs run --report - -m arm-neoverse -- tool"
    assert max(map(len, lines[:-1])) <= 50
    assert lines[-1] == "No faults found, but check what the command printed under: arm."

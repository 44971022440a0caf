"""What every command has in common."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess

import click
import pytest

from perffs import __version__
from perffs.cli import cli
from tests.support.commands import PERFFS, REPO, perffs, run

CONTEXT = click.Context(cli)
NAMES = cli.list_commands(CONTEXT)


def examples(command):
    return re.findall(r"perffs (?!\))([^|>&\n]*)", command.help.partition("Example")[2])


@pytest.mark.parametrize("name", NAMES)
def test_help_has_examples_that_the_command_accepts(name):
    command = cli.get_command(CONTEXT, name)
    own = [words for line in examples(command) if (words := shlex.split(line))[0] == name]

    assert own
    for words in own:
        command.make_parser(click.Context(command)).parse_args(words[1:])


@pytest.mark.parametrize("name", NAMES)
def test_the_reference_has_every_option(name):
    page = (REPO / "docs/commands.md").read_text()
    section = re.search(rf"^## perffs {name}\n(.*?)^## ", page, re.S | re.M)[1]
    shared = re.search(r"^## The machine's options\n(.*?)^## ", page, re.S | re.M)[1]
    options = [p for p in cli.get_command(CONTEXT, name).params if isinstance(p, click.Option)]

    assert [one.opts for one in options if f"`{one.opts[0]}" not in section + shared] == []


def test_version():
    assert perffs("--version").stdout == f"perffs {__version__}\n"


def test_help_lists_every_command_without_loading_the_daemon():
    done = perffs("-h", env={"PYTHONPROFILEIMPORTTIME": 1})

    assert re.findall(r"^  (\w+)  ", done.stdout, re.M) == NAMES
    assert not re.search(r"\| +(trio|pyfuse3|numpy)$", done.stderr, re.M)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["muont"], 2, "did you mean 'mount'?"),
        (["mount", "m", "--machien", "x"], 2, "--machine"),
        (["mount", "m", "--step", "1s", "--clock", "realtime"], 2, "manual clock"),
        (["mount", "m", "--machine", "generc"], 1, "did you mean 'generic'?"),
        (["mount", "m", "--scenario", "idel"], 1, "did you mean 'idle'?"),
        (["mount", "m", "--rate", "cylces=1"], 1, "did you mean 'cycles'?"),
        (["mount", "m", "--set", "proc/sys/kernel/nmi_watchdg=1"], 1, "mean 'nmi_watchdog'?"),
        (["machines", "generc"], 1, "did you mean 'generic'?"),
        (["check", "absent.toml"], 1, "absent.toml"),
        (["unmount", "."], 1, "is not mounted"),
        (["tail", "."], 1, "not an event's directory"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_nothing(arguments, status, message, tmp_path):
    done = perffs(*arguments, cwd=tmp_path, check=False)

    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_tables_have_a_json_form(tmp_path):
    (tmp_path / "s.toml").write_text("[[task]]\npid = 7")

    assert "generic" in [row["name"] for row in json.loads(perffs("machines", "--json").stdout)]
    assert json.loads(perffs("check", "--json", tmp_path / "s.toml").stdout)["tasks"][0]["pid"] == 7


def on_a_terminal(*arguments, **env):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        perffs(*arguments, capture_output=False, stdout=terminal, env={"NO_COLOR": "", **env})
        return screen.read(100)


def test_only_a_terminal_gets_escape_codes():
    assert b"\x1b[1m" in on_a_terminal("machines")
    assert b"\x1b" not in on_a_terminal("machines", NO_COLOR=1)
    assert "\x1b" not in perffs("machines").stdout


@pytest.mark.parametrize("arguments", [["machines"], ["machines", "generic"], ["--help"]])
def test_a_closed_pipe_is_a_quiet_exit(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as closed:
        done = subprocess.run([*PERFFS, *arguments], stdout=closed, stderr=-1, timeout=60)

    assert (done.returncode, done.stderr) == (128 + signal.SIGPIPE, b"")


def test_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        done = subprocess.run([*PERFFS, "machines"], stdout=full, stderr=-1, timeout=60)

    assert (done.returncode, done.stderr) == (1, b"perffs: No space left on device\n")


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("mo", "mount"),
        ("mount --fore", "--foreground"),
        ("mount --machine gen", "generic"),
        ("mount --scenario id", "idle"),
        ("mount --clock ma", "manual"),
        ("run --rate instr", "instructions="),
    ],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(_PERFFS_COMPLETE=bash_source perffs)"
        COMP_WORDS=(perffs {typed}) COMP_CWORD={len(typed.split())}
        _perffs_completion perffs
        echo "${{COMPREPLY[@]}}"
    """
    assert run("bash", "-c", script).stdout.split() == [offered]


@pytest.mark.parametrize("flags", [["--json"], []])
def test_a_name_that_is_cut_inside_a_character_is_still_printed_as_utf8(tmp_path, flags):
    scenario = tmp_path / "scenario.toml"
    scenario.write_text('[[task]]\ncomm = "éééééééé"\n')

    printed = perffs("check", *flags, scenario, text=False).stdout.decode()

    assert "\N{REPLACEMENT CHARACTER}" in printed


def test_a_name_cannot_break_a_table(tmp_path):
    file = tmp_path / "scenario.toml"
    file.write_text('[[task]]\npid = 7\ncomm = "a\\rb\\u001b[2J"')

    *_, row = perffs("check", file).stdout.splitlines()

    assert row.split()[:3] == ["7", "7", "a\ufffdb\ufffd[2J"]


def test_check_says_that_a_machine_file_has_no_use_for_another_machine(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('extends = "generic"')

    assert "--machine is for checking a scenario" in perffs("check", file, "-m", "s390").stderr

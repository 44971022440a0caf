"""The report of a real program."""

import json
import os
import pty

import pytest

from perffs import StartError
from tests.support.commands import PERFFS, perffs, require, run

STAT = ("perf", "stat", "-x,", "-e")


def test_the_json_has_each_reading_beside_its_truth(tmp_path):
    require("perf")
    exact = ("--step", "32ms", "--rate", "cycles=1e9")
    eight = ",".join(["cycles:u"] * 8)

    perffs("run", *exact, "--report", tmp_path / "r.json", "--", *STAT, f"{eight},r1:k", "true")

    report = json.loads((tmp_path / "r.json").read_text())
    assert [event["event"] for event in report["events"][:8]] == ["cycles:u"] * 8
    for event in report["events"][:8]:
        assert event["truth"] == event["time_enabled"] == 32_000_000
        assert 0 < event["value"] == event["time_running"] < event["truth"]
        assert event["why"] == "shares 4 counters with 8 other groups"
    assert report["findings"] == []


def test_a_program_that_is_killed_still_has_its_report_and_its_status(tmp_path):
    require("perf")
    command = ("perf", "stat", "-e", "cycles", "sh", "-c", "kill -KILL $PPID")

    done = perffs("run", "--report", tmp_path / "r.html", "--", *command, check=False)

    assert done.returncode == -9
    assert "<td>cycles</td>" in (tmp_path / "r.html").read_text()


def test_a_report_that_cannot_be_written_stops_the_run_before_it_starts(tmp_path):
    done = perffs("run", "--report", "no/r", "--", "touch", "ran", cwd=tmp_path, check=False)

    assert done.stderr == "perffs: cannot write the report to no/r: No such file or directory\n"
    assert (done.returncode, os.listdir(tmp_path)) == (1, [])


def test_only_a_terminal_is_told_of_an_error_unasked(client):
    command = [*PERFFS, "run", "--set", "rivals=pinned", "--", client("no_scaling")]
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        run(*command, capture_output=False, stdout=terminal, stderr=terminal)
        said = screen.read(4096).decode()

    assert said.endswith("misread (never-ran: cycles:u); --report - has the details\r\n")
    assert run(*command).stderr == ""


def test_box_run_has_a_report_that_outlives_the_box(perffs_boot, client):
    with perffs_boot(mount=False, step="8ms", set={"rivals": "pinned"}) as box:
        report = box.run([client("no_scaling")], capture_output=True).report
        assert box.run(["true"]).report.events == ()
        assert box.reports()[0] == report

    assert [(event.value, event.truth, event.share) for event in report.events] == [
        (0, 16_000_000, 0)
    ]
    assert [error.kind for error in report.errors] == ["never-ran"]
    assert "error: never-ran: cycles:u" in box.report()


def test_a_box_writes_one_file_for_all_its_programs_when_it_closes(perffs_boot, client, tmp_path):
    with perffs_boot(mount=False, step="8ms", report=tmp_path / "box.json") as box:
        for name in ("no_scaling", "oversized_group"):
            box.run([client(name)], capture_output=True)

    events = json.loads((tmp_path / "box.json").read_text())["events"]
    assert [event["event"] for event in events[:3]] == ["cycles:u", "cycles:u", "instructions:u"]
    with pytest.raises(StartError, match=r"cannot write the report to .*: Is a directory"):
        perffs_boot(report=tmp_path)

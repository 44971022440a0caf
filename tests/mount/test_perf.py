"""Real perf, reading what the mount shows."""

import re
import shutil

import pytest

from tests.support.commands import require, run

SAMPLING = "sample_period=100000 sample_type=ip,tid,time,callchain pages=1024"


@pytest.fixture(autouse=True)
def needs_perf():
    require("perf")


def report(tree, event, *options, root=None):
    """Each symbol's share, in percent."""
    root = root or tree.path
    data, symbols = root / event.path / "perf.data", root / "symfs"
    common = ("--stdio", "--no-children", "-g", "none", "--sort", "comm,sym", "-t", "|")
    text = run("perf", "report", "--symfs", symbols, "-i", data, *common, *options).stdout
    rows = re.findall(r"^ *([\d.]+)% *\|(.*?) *\|\[.\] (.*?) *$", text, re.M)
    return {f"{comm}:{symbol}": float(share) for share, comm, symbol in rows}


def test_perf_report_names_the_functions_in_their_ratio(mount):
    tree = mount()
    event = tree.open(f"cycles pid=4242 {SAMPLING}")

    tree.advance("500ms")

    assert report(tree, event) == pytest.approx({"worker:dot": 70, "worker:parse": 30}, abs=1.5)
    assert len(event.records()) == 10_000


def test_perf_script_shows_the_callchain(mount):
    tree = mount()
    tree.write("tasks/4242/stacks", "main;solve;dot 1")
    event = tree.open(f"cycles pid=4242 {SAMPLING}")
    tree.advance("50us")

    data = tree.path / event.path / "perf.data"
    text = run("perf", "script", "--symfs", tree.path / "symfs", "-i", data, "-F", "ip,sym").stdout

    assert text.split()[1::2] == ["dot", "solve", "main"]


def test_real_maps_and_real_folded_stacks_work_as_they_are(mount):
    tree = mount()
    stacks = "sh;std::vector<int>::push_back(int const&) 60\nsh;[unknown];read;vfs_read_[k] 40\n"
    run(
        "sh",
        "-c",
        "cat /proc/$$/maps > maps; cat > stacks",
        cwd=tree.path / "tasks/4242",
        input=stacks,
    )
    event = tree.open(f"cycles pid=4242 {SAMPLING}")

    tree.advance("500ms")

    expected = {"worker:std::vector<int>::push_back(int const&)": 60, "worker:vfs_read": 40}
    assert report(tree, event, "--kallsyms", tree.path / "proc/kallsyms") == pytest.approx(
        expected, abs=1.5
    )


def test_a_profile_keeps_its_names_through_fork_exec_and_exit(mount, tmp_path):
    tree = mount()
    tree.write("tasks/4242/stacks", "main 1")
    event = tree.open(f"cycles cpu=0 {SAMPLING} sample_id_all task")
    tree.advance("8ms")
    tree.write("tasks/4242/ctl/fork", 77)
    tree.write("tasks/77/ctl/exec", "'/opt/my app'")
    tree.write("tasks/77/stacks", "hot 1")
    tree.advance("8ms")
    tree.rmdir("tasks/77")

    copy = tmp_path / "copy"
    shutil.copytree(tree.path / "symfs", copy / "symfs")
    (copy / event.path).mkdir(parents=True)
    shutil.copy(tree.path / event.path / "perf.data", copy / event.path)

    assert report(tree, event, root=copy) == {"worker:main": 75, "my app:hot": 25}


def test_perf_tells_two_events_in_one_ring_apart(mount):
    tree = mount()
    options = "pid=4242 sample_period=1e6 sample_type=identifier,ip,tid"
    event = tree.open(f"cycles {options}")
    tree.open(f"instructions {options} output={event}")
    tree.advance("10ms")

    text = run("perf", "script", "-i", tree.path / event.path / "perf.data", "-F", "event").stdout

    assert (text.count("cycles"), text.count("instructions")) == (20, 30)


def test_perf_accepts_the_file_of_an_empty_ring(mount):
    tree = mount()
    event = tree.open(f"cycles pid=4242 {SAMPLING}")

    done = run("perf", "script", "-i", tree.path / event.path / "perf.data")

    assert (done.stdout, done.stderr) == ("", "")


def test_a_profile_without_trailers_names_both_sides_of_an_exec(mount):
    tree = mount()
    tree.write("tasks/4242/stacks", "main 1")
    event = tree.open(f"cycles pid=4242 {SAMPLING}")
    tree.advance("3ms")

    tree.write("tasks/4242/ctl/exec", "/usr/bin/other")
    tree.write("tasks/4242/stacks", "hot 1")
    tree.advance("1ms")

    assert report(tree, event) == {"worker:main": 75, "other:hot": 25}


def test_perf_sees_every_member_of_a_sampled_group(mount):
    tree = mount()
    request = "sample_period=2e6 sample_type=ip,tid,id,read,period read_format=group,id"
    leader = tree.open(f"cycles pid=4242 {request}")
    tree.open(f"instructions pid=4242 group={leader}")
    tree.advance("1ms")

    done = run("perf", "script", "-i", tree.path / leader.path / "perf.data", "-F", "period,event")

    assert done.stdout.split() == ["2000000", "cycles:HG:", "3000000", "instructions:HG:"]

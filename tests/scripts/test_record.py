import re
import signal

import pytest

from perffs.host import mounts

FORKS = """
[[task]]
pid = 10
comm = "parent"
cpu = 0

[[at]]
time = "500ms"
write = "tasks/10/ctl/fork"
value = "11 cpu=1"

[[at]]
time = "500ms"
write = "tasks/11/ctl/exec"
value = "/bin/child"
"""


def shares(report):
    """The percentage of each line's last word."""
    rows = re.findall(r"^ +([\d.]+)% .*?(\S+) *$", report, re.M)
    return {name: float(percent) for percent, name in rows}


@pytest.mark.parametrize("order", ["little", "big"])
def test_real_perf_names_the_functions_after_unmounting(tools, order):
    shell = tools("--byte-order", order)
    done = shell.run("record", "-p", "4242", "-o", "it's.data")
    mounts.unmount(shell.tree.path)

    assert done.stderr == ""
    assert r"-i 'it'\''s.data'" in done.stdout
    found = shares(shell.report(data="it's.data"))
    assert found == pytest.approx({"dot": 70, "parse": 30}, abs=3)
    assert sorted(path.name for path in shell.directory.iterdir()) == [
        "it's.data",
        "it's.data.symfs",
    ]


def test_every_cpu_and_event_goes_into_one_file(demo):
    demo.run("record", "-a", "-c", "1000000", "-e", "{cycles,instructions}")

    totals = re.findall(r"Event count \(approx.\): (\d+)", demo.report())
    assert totals == ["6000000000", "5700000000"]


def test_call_graphs_reach_from_the_kernel_to_main(demo):
    demo.run("record", "-g", "-F", "1000", "-p", "4300")

    found = shares(demo.report("--children", "-g", "none"))
    assert found["main"] == 100
    assert found["do_syscall"] == pytest.approx(25, abs=5)


def test_a_child_is_followed_to_its_cpu_and_its_program(tools, tmp_path):
    (tmp_path / "forks.toml").write_text(FORKS)
    shell = tools("--scenario", tmp_path / "forks.toml")

    shell.run("record", "-p", "10", "-c", "1000000")

    assert shares(shell.report("--sort", "dso")) == {"parent": 66.67, "child": 33.33}


def test_each_kind_of_core_is_sampled(hybrid):
    hybrid.run("record", "-c", "1000000")

    totals = re.findall(r"Event count \(approx.\): (\d+)", hybrid.report())
    assert totals == ["2000000000", "4000000000"]


def test_cpu_clock_stands_in_where_cycles_cannot_sample(demo):
    demo.tree.write("faults", "call=open pmu=cpu errno=EOPNOTSUPP")

    assert "using cpu-clock" in demo.run("record", "100ms").stderr
    assert "of event 'cpu-clock" in demo.report()


def test_lost_records_are_warned_of(demo):
    done = demo.run("record", "-p", "4242", "-m", "1", "-c", "200000", "100ms")

    # 1,000 samples of 56 bytes, of which a page holds 73.
    assert "927 records were lost" in done.stderr


def test_a_refusal_gives_its_reason_and_keeps_the_old_file(demo):
    (demo.directory / "perf.data").write_text("old")

    done = demo.run("record", "-F", "1000000", check=False)

    assert done.returncode == 1
    assert "perf_event_max_sample_rate" in done.stderr
    assert [path.read_text() for path in demo.directory.iterdir()] == ["old"]


def test_it_ends_in_real_time_though_the_rings_are_never_empty(tools):
    shell = tools("--clock", "realtime")

    shell.run("record", "-p", "4242", "-c", "25000", "300ms")  # a sample every 12.5 us

    assert "dot" in shares(shell.report())


def test_ctrl_c_leaves_what_was_recorded(tools):
    shell = tools("--clock", "realtime")

    status, _ = shell.signalled(signal.SIGINT, "record", "-p", "4242")

    assert status == 0
    assert "dot" in shares(shell.report())

import csv
import signal

import pytest


def test_a_manual_clock_is_advanced_by_the_duration(demo):
    rows = demo.counts("-p", "4242", "-e", "cycles,task-clock", "250ms")

    assert rows == [
        ("500000000", "", "cycles", "250000000", "100.00"),
        ("250.00", "msec", "task-clock", "250000000", "100.00"),
    ]
    assert demo.tree.text("clock/now") == "250000000\n"


def test_a_real_time_clock_is_waited_for(tools):
    ((value, _, _, running, _),) = tools("--clock", "realtime").counts("-C0", "-ecycles", "0.05")

    assert int(running) >= 50_000_000
    assert int(value) == 2 * int(running)


def test_multiplexed_counts_are_scaled(demo):
    printed = demo.run("stat", "-p", "4242", "-e", ",".join(["cycles"] * 6), "24ms").stdout

    lines = [line.split() for line in printed.splitlines()]
    assert lines.count(["48,000,000", "cycles", "(66.67%)"]) == 6


def test_commas_in_terms_and_groups_split_nothing(demo):
    events = "cpu/event=0xc0,umask=0/,{cycles,cpu/event=0xc0,name=mine/}:k"
    rows = demo.counts("-p", "4300", "-e", events, "sleep", "1")

    assert [(row[0], row[2]) for row in rows] == [
        ("1600000000", "cpu/event=0xc0,umask=0/"),
        ("500000000", "cycles:k"),
        ("400000000", "mine"),
    ]


def test_a_group_that_never_gets_its_counters_is_not_counted(demo):
    rows = demo.counts("-C", "0", "-e", "cycles:D,{cycles,cycles,cycles,branches}")

    assert [row[0] for row in rows] == ["2000000000"] + ["<not counted>"] * 4


def test_an_event_that_the_machine_lacks_is_not_supported(hybrid):
    done = hybrid.run("stat", "-x,", "-e", "LLC-loads,cpu-clock")

    assert done.stdout.startswith("<not supported>,")
    assert "LLC-loads/ is not supported: E" in done.stderr


@pytest.mark.parametrize("event", ["nest_mem/read/", "read"])
def test_a_chips_event_is_opened_on_its_cpumask_and_scaled(demo, event):
    assert demo.counts("-p", "4242", "-e", event) == [
        (f"{1.6e7 * 1.2207e-4:.2f}", "MiB", event, "1000000000", "100.00")
    ]


def test_cpus_are_summed(demo):
    assert demo.counts("-a", "-e", "cycles")[0][0] == "6000000000"
    assert demo.counts("-C", "0,2-3", "-e", "cycles")[0][0] == "4000000000"


def test_a_process_is_all_its_threads(demo):
    demo.tree.write("tasks/4242/ctl/clone", "4243 cpu=3")

    assert demo.counts("-p", "4242", "-e", "cycles")[0][0] == "4000000000"
    assert demo.counts("-t", "4243", "-e", "cycles")[0][0] == "2000000000"


def test_each_kind_of_core_has_its_own_row_and_group(hybrid):
    wide = hybrid.counts("-e", "{cycles,instructions}")
    one_task = hybrid.counts("-p", "4242", "-e", "cycles")

    assert [(row[0], row[2]) for row in wide + one_task] == [
        ("2000000000", "cpu_atom/cycles/"),
        ("4000000000", "cpu_core/cycles/"),
        ("1100000000", "cpu_atom/instructions/"),
        ("4600000000", "cpu_core/instructions/"),
        ("<not counted>", "cpu_atom/cycles/"),
        ("2000000000", "cpu_core/cycles/"),
    ]


def test_the_counts_can_go_to_a_file(demo):
    assert demo.run("stat", "-o", "my counts").stdout == ""
    assert "6,000,000,000" in (demo.directory / "my counts").read_text()


def test_names_stay_text(demo):
    comm, label = "$(>x)%s'\" \\n*", "it's $(>y) 100%d \\t*"
    demo.tree.write("tasks/4242/comm", comm)

    printed = demo.run("stat", "-p", "4242", "-e", f"cpu/event=0x3c,name={label}/").stdout

    assert f"({comm})" in printed
    assert f" {label}\n" in printed
    assert list(demo.directory.iterdir()) == []


def test_mistakes_get_one_line_with_the_cause(demo):
    for arguments, status, cause in [
        ("-e cycles,cylces", 1, "did you mean 'cycles'"),
        ("-e cpu/event=0x100/", 1, "too wide"),
        ("-e {cycles", 2, "a { is not closed"),
        ("-e cycles,,branches", 2, "an event is missing"),
        ("-p 999", 1, "no live process 999"),
        ("-p 4242 -a", 2, "not both"),
        ("-C 9", 1, "CPU 9"),
        ("-C x", 2, "-C takes a list"),
        ("soon", 2, "the duration"),
        ("1 -a", 2, "options come first"),
        ("-A -p 4242", 2, "-A is for CPUs"),
        ("-I 0", 2, "-I takes milliseconds"),
        ("-I often", 2, "not 'often'"),
        ("-z", 2, "unknown option -z"),
        ("-e", 2, "-e needs a value"),
        ("-M .", 1, "not a perffs mount"),
    ]:
        done = demo.run("stat", *arguments.split(), check=False)

        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), arguments
        assert cause in done.stderr


def test_a_failed_read_is_not_taken_for_a_count(demo):
    demo.tree.write("faults", "call=read")

    done = demo.run("stat", check=False)

    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot read a count: EIO" in done.stderr


def test_ctrl_c_ends_the_measurement_and_prints_it(tools):
    status, printed = tools("--clock", "realtime").signalled(signal.SIGINT, "stat", "-ecycles")

    assert status == 0
    assert "seconds time elapsed" in printed


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_other_signals_leave_no_slot(tools, number):
    assert tools("--clock", "realtime").signalled(number, "stat") == (128 + number, "")


def test_each_interval_has_its_own_counts_and_the_last_is_short(demo):
    assert demo.counts("-I", "100", "-p", "4242", "-e", "cycles", "250ms") == [
        ("0.100000000", "200000000", "", "cycles", "100000000", "100.00"),
        ("0.200000000", "200000000", "", "cycles", "100000000", "100.00"),
        ("0.250000000", "100000000", "", "cycles", "50000000", "100.00"),
    ]


def test_an_interval_is_scaled_by_its_own_times(demo):
    # Each group needs all four counters, so they take turns of one 4 ms tick.
    groups = ",".join(["{cycles,branches,branches,branches}"] * 2)

    rows = demo.counts("-I", "12ms", "-C", "0", "-e", groups, "24ms")

    assert [(row[1], row[5]) for row in rows if row[3] == "cycles"] == [
        ("24000000", percent) for percent in ("66.67", "33.33", "33.33", "66.67")
    ]


def test_real_time_intervals_cover_the_whole_measurement(tools):
    rows = tools("--clock", "realtime").counts("-I", "1", "-C0", "-ecycles", "100ms")

    assert sum(int(row[4]) for row in rows) >= 100_000_000
    assert all(int(row[1]) == 2 * int(row[4]) for row in rows)


def test_each_cpu_can_have_its_own_line(demo):
    rows = demo.counts("-A", "-C", "0,3", "-e", "cycles,nest_mem/write/")

    assert [(row[0], row[3]) for row in rows[2:]] == [("CPU0", "nest_mem/write/")]
    assert rows[:2] == [
        ("CPU0", "2000000000", "", "cycles", "1000000000", "100.00"),
        ("CPU3", "0", "", "cycles", "1000000000", "100.00"),
    ]


def test_a_cpu_has_lines_only_for_its_own_kind_of_core(hybrid):
    rows = hybrid.counts("-A", "-C", "0-1", "-e", "cycles,LLC-loads")

    assert [(row[0], row[1], row[3]) for row in rows] == [
        ("CPU0", "2000000000", "cpu_core/cycles/"),
        ("CPU1", "2000000000", "cpu_core/cycles/"),
        ("CPU0", "<not supported>", "cpu_core/LLC-loads/"),
        ("CPU1", "<not supported>", "cpu_core/LLC-loads/"),
    ]


@pytest.mark.parametrize("separator", [",", " ", "."])
def test_a_csv_reader_gets_the_fields_back(demo, separator):
    events = 'cpu/event=0x3c,umask=0/,cpu/event=0x3c,name=a "b" c/'

    printed = demo.run("stat", "-x", separator, "-AI", "1s", "-C0", "-e", events).stdout

    assert list(csv.reader(printed.splitlines(), delimiter=separator)) == [
        ["1.000000000", "CPU0", "2000000000", "", label, "1000000000", "100.00"]
        for label in ("cpu/event=0x3c,umask=0/", 'a "b" c')
    ]

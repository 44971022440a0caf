def names(done):
    return [line.split()[0] for line in done.stdout.splitlines()]


def test_it_lists_every_kind_of_event(demo):
    listed = names(demo.run("list"))

    assert {"cycles", "task-clock", "LLC-load-misses", "cpu/cpu-cycles/"} <= set(listed)
    assert [name for name in listed if "nest" in name] == ["nest_mem/read/", "nest_mem/write/"]


def test_generic_events_are_those_that_open(hybrid):
    assert names(hybrid.run("list", "hw", "cache")) == ["cycles", "instructions"]


def test_details_of_the_events_that_match(demo):
    assert demo.run("list", "-v", "nest*read").stdout.split() == [
        *("nest_mem/read/", "[Kernel", "PMU", "event,", "in", "MiB]"),
        *("nest_mem/event=0x118/", "scale", "1.2207e-4"),
    ]


def test_no_match_is_a_failure(demo):
    done = demo.run("list", "nothing", check=False)

    assert (done.returncode, done.stdout) == (1, "")
    assert "no events that match: nothing" in done.stderr

"""What perffs's own doings must not add to a program's counts."""

from tests.support.commands import require


def test_the_probes_that_perf_keeps_on_itself_take_no_turns(me):
    require("perf")
    events = "cycles,L1-dcache-load-misses"

    done = me.run(
        "--machine", "intel-hybrid", "--step", "1s", "perf", "stat", "-x,", "-e", events, "true"
    )

    assert "2000000000,,cpu_core/cycles/,1000000000,100.00" in done.stderr


def test_waiting_for_the_daemon_is_no_context_switch(me):
    source = """
        attr = Attr(config=3)
        attr.buffer[40] = 0  # switches happen in the kernel, so it cannot be excluded
        fd = attr.open()
        for _ in range(5000):
            libc("poll", 0, 0, 0)
        print(count(fd))
    """

    (switches,) = me.script(source, "--uid", 0)

    assert int(switches) < 4000  # a busy host adds true ones

"""Conditions from public bug reports, as the program sees them."""

import pytest

CYCLES = """
        TIMES = FORMAT_ENABLED | FORMAT_RUNNING
        def cycles(**fields): return event(type=0, config=0, **fields)
        def group(size, **fields):
            leader = cycles(read_format=TIMES, **fields)
            return [leader, *(cycles(group=leader) for _ in range(size - 1))]
"""


@pytest.fixture
def sees(me):
    return lambda source, *flags: me.script(CYCLES + source, "--rate", "cycles=1e9", *flags)


def sysctl(name, value):
    return "--set", f"proc/sys/kernel/{name}={value}"


def test_events_read_before_the_first_rotation_have_not_run(sees):
    source = """
        for fd in [cycles(read_format=TIMES) for _ in range(6)]:
            print(*words(fd))
    """

    assert sees(source, "--step", "2ms") == ["2000000 2000000 2000000"] * 4 + ["0 2000000 0"] * 2


def test_a_group_behind_a_full_pinned_group_never_runs(sees):
    source = """
        pinned, flexible = group(4, bits=PINNED), group(2)
        print(*words(flexible[0]))
    """

    assert sees(source, "--step", "32ms") == ["0 32000000 0"]


def test_the_watchdog_keeps_a_full_group_from_running(sees):
    source = """
        leader, *_ = group(4, bits=DISABLED)
        ioctl(leader, IOC_ENABLE)
        spin()
        value, enabled, running = words(leader)
        print(value, enabled > 0, running)
    """

    assert sees(source, *sysctl("nmi_watchdog", 1)) == ["0 True 0"]


def test_closing_an_event_frees_its_counter_before_the_next_call(sees):
    source = """
        held = [cycles(bits=PINNED) for _ in range(4)]
        for _ in range(50):
            os.close(held.pop())
            held.append(cycles(bits=PINNED))
            print(len(words(held[-1])))
    """

    assert sees(source) == ["1"] * 50


def test_an_offline_cpu_alone_refuses_events(sees):
    source = """
        print(*(attempt(cycles, pid=-1, cpu=cpu) for cpu in range(4)))
        print(Path("/sys/devices/system/cpu/online").read_text(), end="")
    """
    offline = ("--set", "sys/devices/system/cpu/cpu2/online=0")

    assert sees(source, "--uid", 0, *offline) == ["ok ok ENODEV ok", "0-1,3"]


def test_paranoid_3_refuses_an_ordinary_user_everything(sees):
    source = """
        print(attempt(event), Path("/proc/sys/kernel/perf_event_paranoid").read_text(), end="")
    """

    assert sees(source, "--uid", 1000, *sysctl("perf_event_paranoid", 3)) == ["EACCES 3"]


def test_the_eleventh_large_ring_exceeds_lockable_memory(sees):
    source = """
        import resource
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (8 << 20, 8 << 20))
        print(*(attempt(map_pages, cycles(cpu=cpu), 1025) for cpu in range(11)))
    """

    assert sees(source, "--cpus", 64, "--uid", 1000) == ["ok " * 10 + "EPERM"]

"""--mount and --trace: watching and steering a program while it runs."""

import json

import pytest

TREE = """
        tree = Path(os.environ["PERFFS"])
        def put(path, text): (tree / path).write_text(f"{text}\\n")
        def get(path): return (tree / path).read_text().strip()
        def cycles(**fields): return event(type=0, config=0, **fields)
        first = f"events/@{os.getpid()}.1"
"""


@pytest.fixture
def steer(me, fuse):
    """Run a client that is also the one at the mount."""
    flags = ("--mount", "tree", "--clock", "manual", "--rate", "cycles=1e9")
    return lambda source, *more: me.script(TREE + source, *flags, *more)


def test_an_event_shows_for_as_long_as_it_is_open(steer):
    source = """
        fd = cycles()
        put("clock/advance", "5ms")
        print(get(f"{first}/count"), count(fd), int(get(f"{first}/id")) == event_id(fd))
        os.close(fd)
        print(os.listdir(tree / "events"))
    """

    assert steer(source) == ["5000000 5000000 5000000 5000000 True", "[]"]


def test_a_real_process_is_a_task_on_the_first_free_cpu(steer):
    source = """
        rename("client")
        task = f"tasks/{os.getpid()}"
        print(get(f"{task}/comm"), get(f"{task}/cpu"), "libc" in get(f"{task}/maps"))
        print((tree / "tasks" / str(Child().finish())).exists())
    """

    assert steer(source) == ["client 3 True", "False"]


def test_the_tree_can_measure_a_real_process(steer):
    source = """
        (tree / "events/c").mkdir()
        put("events/c/open", f"task-clock pid={os.getpid()}")
        spin(50)
        print(50 * MS <= int(get("events/c/count").split()[0]) < 100 * MS)
    """

    assert steer(source, "--clock", "realtime") == ["True"]


def test_measured_tasks_take_turns_on_a_manual_clock(steer):
    source = """
        fds = [event(), event(pid=Child().pid)]
        put("clock/advance", "80ms")
        print([count(fd) // MS for fd in fds])
    """

    assert steer(source) == ["[40, 40]"]


def test_a_fault_refuses_the_programs_call_and_leaves_a_reason(steer):
    source = """
        put("faults", "call=open errno=EBUSY times=1")
        print(attempt(cycles), attempt(cycles), get("error").split(":")[0])
    """

    assert steer(source) == ["EBUSY ok EBUSY"]


def test_an_injected_record_reaches_the_programs_ring(steer):
    source = """
        ring = Ring(tracker(COMM))
        put(f"{first}/inject", '{"type": "COMM", "pid": 7, "tid": 7, "comm": "made-up"}')
        print([record.text(8) for record in ring.drain()])
    """

    assert steer(source) == ["['made-up']"]


def test_advancing_the_clock_fills_the_ring_and_wakes_the_program(steer):
    source = """
        fd = cycles(period=MS, sample_type=SAMPLE_IP, wakeup=1)
        ring = Ring(fd)
        put("clock/advance", "10ms")
        print(len(ring.drain()), poll(fd))
    """

    assert steer(source) == ["10 IN"]


def test_a_real_task_given_a_kernel_share_has_kernel_samples(steer):
    source = """
        put(f"tasks/{os.getpid()}/modes", "kernel=0.5")
        attr = Attr(period=MS, sample_type=SAMPLE_IP)
        attr.buffer[40] = 0  # exclude nothing
        ring = Ring(attr.open())
        put("clock/advance", "100ms")
        print(sorted({(record.misc, record.unpack("Q")[0] >> 63) for record in ring.drain()}))
    """

    assert steer(source, "--uid", 0) == ["[(1, 1), (2, 0)]"]


def test_taking_its_cpu_offline_moves_a_real_task_and_ends_that_cpus_events(steer):
    source = """
        own, cpu_wide = cycles(), cycles(pid=-1, cpu=3)
        put("clock/advance", "8ms")
        put("sys/devices/system/cpu/cpu3/online", 0)
        put("clock/advance", "80ms")
        print(count(own) // MS, count(cpu_wide) // MS, sorted(os.sched_getaffinity(0)))
    """

    assert steer(source, "--uid", 0) == ["48 8 [0, 1, 2]"]  # it then shares a CPU


def test_a_task_moved_between_kinds_of_core_runs_part_of_the_time(steer):
    source = """
        fd = cycles(read_format=FORMAT_ENABLED | FORMAT_RUNNING)
        put("clock/advance", "30ms")
        put(f"tasks/{os.getpid()}/cpu", 20)
        put("clock/advance", "70ms")
        print([ns // MS for ns in words(fd)[1:]])
    """

    assert steer(source, "--machine", "intel-hybrid") == ["[100, 30]"]


def test_a_scenario_task_gives_up_an_id_that_a_real_process_has(steer):
    source = """
        while "a real process has the id" not in get("log"):
            latest = Child(int).finish()
            for pid in range(latest + 1, latest + 40):
                (tree / "tasks" / str(pid)).mkdir(exist_ok=True)
            child = Child()
        print("real 1" in get(f"tasks/{child.pid}/status"))
    """

    assert steer(source) == ["True"]


def test_the_trace_has_each_call_with_its_result_and_reason(me):
    source = """
        fd = event(bits=DISABLED)
        ioctl(fd, IOC_ENABLE)
        count(fd)
        attempt(event, cpu=99)
    """

    me.script(source, "--trace", "calls", "--step", "1ms")

    opened, enabled, read, refused, closed = map(json.loads, (me.home / "calls").open())
    assert (opened["call"], opened["attr"]["disabled"]) == ("perf_event_open", 1)
    assert (enabled["fd"], enabled["request"]) == (opened["result"], "ENABLE")
    assert (read["result"], read["data"], read["time"]) == (8, [1_000_000], 1_000_000)
    assert (refused["errno"], refused["cpu"]) == ("EINVAL", 99) and "no CPU 99" in refused["reason"]
    assert (closed["call"], closed["event"]) == ("close", opened["event"])

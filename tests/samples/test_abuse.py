"""Traces and tracepoints among everything else that can happen to an event."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from perffs.errors import PerfError
from tests.support.machine import InProcess

_SLOTS = st.sampled_from("abcd")
_EVENTS = st.sampled_from(
    [
        "intel_pt// aux_pages=2",
        "intel_pt// snapshot aux_pages=1",
        "intel_pt// sample_period=1",
        "intel_pt// aux_pages=0",
        "cycles sample_period=3e6 sample_type=aux aux_sample_size=16",
        "cycles sample_freq=1000",
        "sched:sched_switch sample_period=1 sample_type=raw",
        "sched:sched_stat_runtime sample_period=1e6",
        "sched:sched_wakeup sample_freq=100",
        "sched:sched_process_fork sample_period=1 sample_type=read",
    ]
)
_TARGETS = st.sampled_from(
    ["pid=100", "pid=100 cpu=0 inherit", "pid=100 inherit", "cpu=0", "cpu=1"]
)
_RELATIONS = st.sampled_from(["", "", "", "pinned", "disabled", "group=a", "group=a", "output=a"])
_OPENS = st.tuples(_SLOTS, _EVENTS, _TARGETS, _RELATIONS).map(
    lambda parts: (f"events/{parts[0]}/open", " ".join(parts[1:]))
)
_REQUESTS = st.tuples(
    _SLOTS,
    st.sampled_from(
        [
            *(("ctl/" + name, "1") for name in ("enable", "disable", "refresh", "pause_output")),
            *(("ctl/set_output", name) for name in ("a", "b", "-1")),
            *(("ctl/trace", "ab" * size) for size in (1, 5000)),
            *((name, None) for name in ("aux", "ring", "status", "perf.data", "close")),
        ]
    ),
).map(lambda parts: (f"events/{parts[0]}/{parts[1][0]}", parts[1][1]))
_CHANGES = st.sampled_from(
    [
        *(("clock/advance", duration) for duration in ("1ms", "5ms", "30ms")),
        *((f"tasks/100/ctl/{name}", "1") for name in ("fork", "clone", "wake", "exit")),
        *(("tasks/100/cpu", cpu) for cpu in "01"),
        *(("sys/devices/system/cpu/cpu1/online", online) for online in "01"),
        ("tasks/100/ctl/sleep", "2ms"),
        ("tasks/100/ctl/exec", "/bin/true"),
    ]
)


@settings(max_examples=40)
@given(
    st.lists(_OPENS, min_size=2, max_size=4), st.lists(_OPENS | _REQUESTS | _CHANGES, min_size=8)
)
def test_any_history_is_refused_or_leaves_the_kernel_sound(opens, steps):
    box = InProcess(machine="intel-skylake", cpus=2, tracepoints=True)
    box.spawn(100, cpu=0)
    for name in "abcd":
        box.mkdir(f"events/{name}")

    for path, value in (*opens, *steps):
        with contextlib.suppress(PerfError):
            if path.endswith("/close"):
                box.rmdir(path.removesuffix("/close"))
                box.mkdir(path.removesuffix("/close"))
            elif value is None:
                box.bytes(path)
            else:
                box.write(path, value)
        box.kernel.check_invariants()

    for name in "abcd":
        box.rmdir(f"events/{name}")
    assert box.stats()["ring_bytes"] == 0

"""Periods, frequency mode, throttling and the refresh budget."""

import errno
from collections import Counter

import pytest

from tests.support.machine import MS, fails_with

KERNEL, USER = 2**64 - 128, 2**64 - 512


def column(event, field):
    return [record[field] for record in event.records("SAMPLE")]


def faults(box, options):
    """One page fault a microsecond, so that a sample's time tells which one it was."""
    box.write("tasks/100/rates", "page-faults 1e6")
    return box.open(f"page-faults pid=100 {options}")


def test_progress_survives_descheduling_and_reset(box):
    event = box.open("cycles pid=100 sample_period=1e6 sample_type=time")
    box.advance("600us")
    event.ctl("reset")
    box.write("tasks/100/ctl/sleep", "10ms")

    box.advance("11ms")

    assert column(event, "time") == [11 * MS]


def test_sample_times_are_exact_long_after_64_bits_would_overflow(box):
    box.write("tasks/100/rates", "cycles 3e9")
    event = box.open("cycles pid=100 sample_period=10000001 sample_type=time pages=64")

    box.advance("30s")

    assert column(event, "time") == [-(-n * 10_000_001 // 3) for n in range(1, 9000)]


def test_refresh_adds_up_and_the_last_overflow_disables(box):
    event = faults(box, "sample_period=10 disabled")
    event.ctl("refresh", 2)
    event.ctl("refresh", 1)

    box.advance("100us")

    assert (len(event.records()), event.value, event.status["state"]) == (3, 30, "OFF")


@pytest.mark.parametrize(
    ("options", "request_", "value"),
    [
        ("", "refresh", 1),
        ("sample_period=10 inherit", "refresh", 1),
        ("", "period", 10),
        ("sample_period=10", "period", 0),
        ("sample_period=10", "period", 2**63),
        ("sample_freq=10", "period", 100_001),
        ("", "pause_output", 1),
    ],
)
def test_sampling_ioctls_refuse(box, options, request_, value):
    event = box.open(f"cycles pid=100 {options}")

    with fails_with(errno.EINVAL):
        event.ctl(request_, value)


def test_a_new_hardware_period_starts_at_once(box):
    event = box.open("cycles pid=100 sample_period=1e6 sample_type=time,period")
    box.advance("900us")

    event.ctl("period", 2 * MS)
    box.advance("4ms")

    assert column(event, "time") == [2_900_000, 4_900_000]
    assert column(event, "period") == [2 * MS] * 2


def test_a_new_software_period_samples_at_once_and_uses_the_old_one_again(box):
    event = faults(box, "sample_period=10 sample_type=time")

    event.ctl("period", 20)
    box.advance("49us")

    assert column(event, "time") == [1000, 10_000, 30_000]


@pytest.mark.parametrize(("fields", "samples"), [("period", 100), ("time", 10)])
def test_software_events_that_ask_for_the_period_sample_every_occurrence(box, fields, samples):
    event = faults(box, f"sample_period=10 sample_type={fields}")

    box.advance("100us")

    assert len(event.records()) == samples


def test_a_clock_turns_a_frequency_into_a_period(box):
    event = box.open("cpu-clock pid=100 sample_freq=1000 sample_type=time,period")

    box.advance("3ms")

    assert column(event, "period") == [MS] * 3
    assert column(event, "time") == [MS, 2 * MS, 3 * MS]


def test_frequency_mode_moves_one_eighth_of_the_way_at_a_tick(box):
    box.write("tasks/100/rates", "cycles 2e9")
    event = box.open("cycles pid=100 sample_freq=1000 disabled")
    sampler = event.file._event.sampler
    sampler.period, sampler.progress = 1_000_000, 8_000_000 * sampler.stride
    sampler.due += sampler.progress

    sampler.at_tick(4 * MS)

    assert event.status["period"] == 1_125_000


@pytest.mark.parametrize("rate", ["2e9", "1234567890.5", "999", "7e12"])
@pytest.mark.parametrize("frequency", [99, 4000, 49_000, 100_000])
def test_frequency_mode_gives_the_same_bytes_in_batches_as_one_by_one(boot, rate, frequency):
    one_by_one = ["faults=call=output skip=1000000000"]  # a rule that has to see every record
    rings = []
    for settings in ([], one_by_one):
        box = boot(set=settings)
        box.spawn(100, rates={"cycles": rate}, stacks=["main;a 1", "main;b;c 2"])
        event = box.open(
            f"cycles pid=100 sample_freq={frequency} sample_type=time,period,callchain"
        )
        for duration in (1_234_567, 40 * MS, 9 * MS + 13):
            box.advance(duration)
        rings.append((event.drain(), event.status, event.count()))

    assert rings[0] == rings[1] and rings[0][0]


def test_frequency_mode_starts_at_one_and_finds_the_frequency(box):
    event = box.open("cycles pid=100 sample_freq=1000 sample_type=period")
    box.advance("200ms")
    first = column(event, "period")
    assert first[0] == 1
    assert 0 <= event.value - sum(first) < MS
    event.drain()

    box.advance("1s")

    assert len(event.records()) == pytest.approx(1000, abs=1)


def test_the_400th_overflow_of_a_tick_throttles_before_its_own_sample(box):
    event = box.open("cycles pid=100 sample_period=1000 sample_type=time sample_id_all")

    box.advance("3ms")
    assert event.status["state"] == "ACTIVE"
    assert "throttled" in event.status["why"]
    box.advance("1ms")

    *before, throttle, last, unthrottle = event.records()
    assert [record["type"] for record in before] == ["SAMPLE"] * 399
    assert (throttle["type"], throttle["size"], throttle["time"]) == ("THROTTLE", 40, 400_000)
    assert (last["type"], last["time"]) == ("SAMPLE", 400_000)
    assert (unthrottle["type"], unthrottle["time"]) == ("UNTHROTTLE", 4 * MS)
    assert event.count() == (400_000, 4 * MS, 4 * MS)
    assert event.truth == 4 * MS


def test_a_new_period_unthrottles(box):
    event = box.open("cycles pid=100 sample_period=1000")
    box.advance("1ms")

    event.ctl("period", MS)

    assert event.records()[-1]["type"] == "UNTHROTTLE"


def test_occurrences_are_never_throttled(box):
    event = faults(box, "sample_period=1")

    box.advance("4ms")

    assert Counter(record["type"] for record in event.records()) == {"SAMPLE": 4000}


def test_each_switch_can_be_sampled(box):
    box.spawn(101, cpu=0)
    event = box.open("context-switches cpu=0 sample_period=1 sample_type=tid,time")

    box.advance("12ms")

    assert [(r["tid"], r["time"] / MS) for r in event.records()] == [(100, 4), (101, 8), (100, 12)]


def test_modes_follow_their_shares(box):
    box.write("tasks/100/modes", "kernel=0.25 guest=0.25")
    event = box.open("cycles pid=100 sample_period=100000")

    box.advance("1s")

    modes = Counter(column(event, "misc"))
    assert modes == pytest.approx({2: 5000, 1: 2500, 5: 2500}, abs=150)


def test_a_clock_drops_the_samples_of_excluded_modes(box):
    box.write("tasks/100/modes", "kernel=0.25")
    event = box.open("task-clock:u pid=100 sample_period=1e6")

    box.advance("1s")

    assert column(event, "misc") == [2] * 750


def test_an_idle_cpu_samples_the_idle_task_unless_told_not_to(box):
    request = "cpu-clock cpu=1 sample_period=1e6 sample_type=tid"
    idle, silent = box.open(request), box.open(f"{request} exclude_idle")

    box.advance("2ms")

    assert [(record["misc"], record["pid"]) for record in idle.records()] == [(1, 0)] * 2
    assert silent.records() == []


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("", "Kkk" + "Uuu"),
        ("exclude_callchain_user", "Kkk"),
        ("exclude_callchain_kernel", "Uuu"),
        ("sample_max_stack=3", "KkkUu"),
    ],
)
def test_a_callchain_has_context_markers_and_the_leaf_first(box, options, shape):
    box.write("tasks/100/stacks", "main;read;sys_read_[k];copy_[k] 1")
    event = box.open(f"cycles pid=100 sample_period=1e6 sample_type=ip,callchain {options}")

    box.advance("1ms")

    (sample,) = event.records()
    kinds = [{KERNEL: "K", USER: "U"}.get(ip, "k" if ip >> 63 else "u") for ip in sample["ips"]]
    assert ("".join(kinds), sample["nr"], sample["misc"]) == (shape, len(shape), 1)
    symbols = dict(line.split()[::-2] for line in box.text("proc/kallsyms").splitlines())
    assert 0 <= sample["ip"] - int(symbols["copy"], 16) < 0x100


def test_a_sample_can_read_its_group_at_its_own_instant(box):
    leader = box.open("cycles pid=100 sample_period=1e6 sample_type=read read_format=group")
    box.open(f"instructions pid=100 group={leader}")

    box.advance("100ms")

    values = [[one["value"] for one in read["values"]] for read in column(leader, "values")]
    assert values == [[n * MS, 3 * n * MS] for n in range(1, 101)]


def test_the_seed_decides_the_stacks(boot):
    def addresses(seed):
        box = boot(scenario="demo", seed=seed)
        event = box.open("cycles pid=4242 sample_period=1e6 sample_type=ip")
        box.advance("100ms")
        return column(event, "ip")

    assert addresses(0) == addresses(0) != addresses(1)


@pytest.mark.parametrize("rotating", [0, 5])
def test_a_full_ring_counts_its_losses_without_building_them(box, rotating):
    event = box.open("cycles pid=100 sample_period=20000 sample_type=ip,tid,time,period pages=1")
    for _ in range(rotating):
        box.open("cycles pid=100")

    box.advance("1h")

    assert event.status["lost"] == event.value // 20_000 - 102
    assert event.value == (2400 if rotating else 3600) * 10**9
    assert box.stats()["samples_built"] < 200
    assert box.stats()["steps"] < 200


def test_an_overwrite_ring_builds_only_what_it_keeps(box):
    event = box.open("cycles pid=100 sample_period=20000 sample_type=time pages=1 overwrite")

    box.advance("1h")

    assert event.status["head"] == 16 * 180_000_000
    assert column(event, "time") == [3600 * 10**9 - 20_000 * n for n in range(255, -1, -1)]
    assert box.stats()["samples_built"] < 2000


@pytest.mark.parametrize("fields", ["ip,time,period", "ip,time,period,callchain"])
@pytest.mark.parametrize("options", ["pages=8", "pages=64 write_backward", "pages=1 overwrite"])
@pytest.mark.parametrize("stacks", [2, 40])
def test_a_batch_is_the_same_bytes_as_one_sample_at_a_time(boot, fields, options, stacks):
    def ring(steps):
        box = boot(rate=["cycles=1234567890.5"])
        box.spawn(100, stacks=[f"{'main;' * (n % 3)}f{n} {n + 1}" for n in range(stacks)])
        event = box.open(f"cycles pid=100 sample_period=30001 sample_type={fields} {options}")
        box.advance("\n".join([str(40 * MS // steps)] * steps))
        return event.status, event.drain()

    assert ring(1) == ring(400)


@pytest.mark.parametrize(
    ("sampling", "may_batch"),
    [
        ("", False),
        ("sample_period=1e9", False),
        ("sample_period=1e6", True),
        ("sample_freq=10", False),
        ("sample_freq=4000", True),
    ],
)
def test_only_frequent_samples_could_need_a_batch(box, sampling, may_batch):
    box.open(f"cycles pid=100 {sampling}")

    assert box.kernel.may_batch_samples(within=1000 * MS) is may_batch


def test_a_closed_event_needs_no_batch(box):
    event = box.open("cycles pid=100 sample_period=1e6")
    file = event.file  # a door may still hold it
    assert box.kernel.may_batch_samples(within=1000 * MS)

    event.close()

    assert file.sampling
    assert not box.kernel.may_batch_samples(within=1000 * MS)

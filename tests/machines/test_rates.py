"""Which events have rates of their own, and that the built-in ones make sense together."""

import pytest

from perffs.errors import StartError
from tests.machines.support import fill_group, logged
from tests.support.commands import perffs

OFFCORE = "cpu/event=0xb7,umask=1,offcore_rsp={}/"


def in_a_second(box, *events):
    box.spawn(100, cpu=0)
    opened = [box.open(f"{event} cpu=0") for event in events]
    box.advance("1s")
    return [event.truth for event in opened]


def test_config1_and_config2_tell_events_apart(boot):
    events = [OFFCORE.format(1), OFFCORE.format(2), "cpu/config=0x77,config2=1/", "r77"]
    rates = [f"{event}={rate}" for rate, event in enumerate(events, 1)]

    assert in_a_second(boot(machine="intel-skylake", rate=rates), *events) == [1, 2, 3, 4]


def test_an_event_with_no_rate_for_its_config1_takes_that_of_its_config(boot):
    box = boot(machine="intel-skylake", rate=["r01b7=5", "cycles=6"])

    assert in_a_second(box, OFFCORE.format(4), "cpu/event=0x3c,config1=1/") == [5, 6]


def test_a_long_counter_counts_the_same_event(boot):
    box = boot(machine="arm-neoverse", rate=["armv8_pmuv3_0/inst_retired,long=1/=7"])

    assert in_a_second(box, "instructions") == [7]


def test_generic_events_keep_their_rates_where_they_share_a_code(boot):
    events = ("bus-cycles", "ref-cycles", "cpu_core/ref-cycles/", "r0300")

    assert in_a_second(boot(machine="intel-hybrid"), *events) == [10**8] + [2 * 10**9] * 3


def test_a_rate_in_a_pmus_table_comes_after_any_other(changed):
    table = "rates = { 0x71 = 1, 0x72 = 2 }\ndefault_rate = 3"
    box = changed("generic", {"rate": ["r72=20"]}, cpu=table)

    assert in_a_second(box, "r71", "r72", "r73") == [1, 20, 3]


@pytest.mark.parametrize(
    ("machine", "pmu", "key"),
    [
        ("generic", "cpu", "r3c"),
        ("intel-hybrid", "cpu_atom", "instructions"),
        ("intel-skylake", "power", "energy-pkg"),
        ("intel-skylake", "uncore_imc", "cas_count_read"),
    ],
)
def test_a_rate_in_a_pmus_table_that_the_machines_hides_gets_a_warning(changed, machine, pmu, key):
    box = changed(machine, {"cpus": 2}, **{pmu: f"rates = {{ {key} = 5 }}"})

    (warning,) = box.system.warnings
    assert f"rates: {key} has no effect" in warning


def test_an_inherited_rate_is_overridden_without_a_warning(boot, machine_file):
    box = boot(machine=machine_file('extends = "intel-skylake"\nrates = { r01c4 = 7 }'), cpus=2)

    assert (in_a_second(box, "r01c4"), box.system.warnings) == ([7], [])


def test_a_nest_pmus_table_gives_its_words_their_rates(changed):
    box = changed("power8", {"cpus": 4}, Nest_Xlink_BW="rates = { Xlink0 = 5, 0x800 = 6 }")
    events = ("Nest_Xlink_BW/Xlink0/", "Nest_Xlink_BW/config=0x800/", "Nest_Xlink_BW/Xlink1/")

    assert (in_a_second(box, *events), box.system.warnings) == ([5, 6, 10**6], [])


def test_two_rates_for_one_event_in_a_pmus_table_are_refused(changed):
    with pytest.raises(StartError, match=r"pmu\[0\].*0x71 and event=0x71 are one event"):
        changed("generic", cpu='rates = { 0x71 = 1, "event=0x71" = 2 }')


def test_a_second_rate_on_the_command_line_wins_with_a_warning():
    rates = ["--rate", "branches=1", "--rate", "branch-loads=2"]
    done = perffs("run", "--machine", "intel-skylake", "--cpus", 2, *rates, "--", "true")

    assert "warning: --rate branch-loads=2 replaces --rate branches=1" in done.stderr


def test_a_second_rate_in_one_write_is_logged(box):
    box.write("tasks/100/rates", "cycles 1\nr3c 2")

    assert box.text("tasks/100/rates") == "cycles 2\n"
    assert "replaces the rate cycles 1" in logged(box)[-1]


@pytest.mark.parametrize(
    ("machine", "pmu"), [("intel-sapphirerapids", "cpu"), ("intel-hybrid", "cpu_core")]
)
def test_the_topdown_metrics_add_up_to_the_slots(boot, machine, pmu):
    box = boot(machine=machine)
    box.spawn(100, cpu=0)
    parts = [f"{pmu}/topdown-{part}/" for part in ("retiring", "bad-spec", "fe-bound", "be-bound")]
    slots, *shares = fill_group(box, f"{pmu}/slots/", *parts)

    box.advance("1s")

    assert sum(share.value for share in shares) == slots.value > 0


def test_amds_pipeline_shares_add_up_to_six_slots_a_cycle(boot):
    frontend, backend, sibling, dispatched = "r1000001a0", "r100001ea0", "r1000060a0", "r07aa"
    box = boot(machine="amd-zen4")

    cycles, *shares = in_a_second(box, "cycles", frontend, backend, sibling, dispatched)

    assert sum(shares) == 6 * cycles

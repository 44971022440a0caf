"""Branch stacks: each model's refusals, and what its samples hold."""

import errno
import itertools
import struct

import pytest

from perffs import records
from tests.support.machine import fails_with

COND, CALL, IND_CALL, RET, SYSCALL, SYSRET = 1, 4, 5, 6, 7, 8
SKYLAKE, GOLDEN_COVE, ZEN4, POWER9 = "intel-skylake", "intel-sapphirerapids", "amd-zen4", "power9"
ZEN3 = """
arch = "x86_64"
[[pmu]]
name = "cpu"
driver = "cpu"
type = 4
branch_stack = "brs"
format = { event = "config:0-7" }
events = { cpu-cycles = "event=0x76" }
"""


def request(kinds, event="cycles", more=""):
    fields = "sample_type=ip,callchain,branch_stack"
    return f"{event} pid=100 sample_period=1e6 {fields} branch_sample_type={kinds} {more}"


def sample(box, kinds, **options):
    event = box.open(request(kinds, **options))
    box.advance("1ms")
    (only,) = event.records("SAMPLE")
    return only


def column(box, kinds, field, **options):
    return [entry[field] for entry in sample(box, kinds, **options)["branch_stack"]["entries"]]


@pytest.mark.parametrize(
    ("machine", "kinds", "code"),
    [
        ("generic", "any", errno.EOPNOTSUPP),
        ("arm-neoverse", "any", errno.EOPNOTSUPP),
        (SKYLAKE, "call_stack,any", errno.EINVAL),
        (SKYLAKE, "any,counters", errno.EINVAL),
        (ZEN4, "call_stack", errno.EOPNOTSUPP),
        (ZEN4, "any,no_cycles", errno.EOPNOTSUPP),
        (ZEN4, "any,no_tx", errno.EOPNOTSUPP),
        (POWER9, "any_return", errno.EOPNOTSUPP),
        (POWER9, "any,hw_index", errno.EOPNOTSUPP),
    ],
)
def test_each_model_refuses_what_it_lacks(on, machine, kinds, code):
    box = on(machine)

    with fails_with(code):
        box.open(request(kinds))


def test_zen3_has_a_branch_stack_only_for_taken_branches(on, tmp_path):
    (tmp_path / "zen3.toml").write_text(ZEN3)
    box = on(tmp_path / "zen3.toml")

    for refused in (request("any"), request("any_call", "rc4")):
        with fails_with(errno.EINVAL):
            box.open(refused)
    with fails_with(errno.EINVAL, "above 16"):
        box.open(request("any", "rc4").replace("1e6", "16"))
    box.open(request("any", "rc4"))


@pytest.mark.parametrize(
    ("machine", "depth"), [(SKYLAKE, 32), ("intel-hybrid", 32), (ZEN4, 16), (POWER9, 32)]
)
def test_a_stack_is_as_deep_as_the_hardware(on, machine, depth):
    box = on(machine)
    box.write("tasks/100/rates", "cycles 1e9")

    assert sample(box, "any")["branch_stack"]["nr"] == depth


def test_the_branches_go_down_the_stack_and_back(on):
    types = column(on(SKYLAKE), "any,type_save", "type")

    assert types[:7] == [CALL, CALL, COND, RET, RET, COND, CALL]


def test_code_runs_forward_between_two_branches(on):
    entries = sample(on(SKYLAKE), "any")["branch_stack"]["entries"]

    for later, earlier in itertools.pairwise(entries):
        assert 0 <= later["from"] - earlier["to"] < 16 or later["from"] == earlier["to"] - 1


@pytest.mark.parametrize(
    ("kinds", "wanted"),
    [("any_call", {CALL}), ("any_return", {RET}), ("cond,call", {COND, CALL}), ("ind_call", set())],
)
def test_a_filter_keeps_its_kinds(on, kinds, wanted):
    assert set(column(on(SKYLAKE), f"{kinds},type_save", "type")) == wanted


def test_call_stack_mode_holds_the_open_calls(on):
    record = sample(on(SKYLAKE), "user,call_stack,hw_index")
    _, _, solve, main = record["ips"]

    assert [entry["from"] for entry in record["branch_stack"]["entries"]] == [solve - 1, main - 1]
    assert record["branch_stack"]["hw_idx"] == 1


@pytest.mark.parametrize(
    ("levels", "wanted"),
    [
        ("user", {CALL, RET, COND}),
        ("kernel", {CALL, RET, COND, SYSCALL}),
        ("user,kernel", {CALL, RET, COND, SYSCALL, SYSRET}),
    ],
)
def test_privilege_levels_filter_by_target_and_leak_no_kernel_address(on, levels, wanted):
    box = on(SKYLAKE, task={"stacks": ["main;read;entry_[k];vfs_read_[k] 1"]})

    entries = sample(box, f"any,type_save,{levels}")["branch_stack"]["entries"]

    assert {entry["type"] for entry in entries} == wanted
    assert any((entry["from"] | entry["to"]) >> 63 for entry in entries) == ("kernel" in levels)


def test_without_a_level_the_exclude_bits_give_one(on):
    box = on(SKYLAKE, task={"stacks": ["main;read;vfs_read_[k] 1"]})

    assert not any(address >> 63 for address in column(box, "any", "to", event="cycles:u"))


GIVEN = {"branches": ["ind_call 4096 0x2000 cycles=7", "cond 0x2010 0x2004 mispredicted"]}


@pytest.mark.parametrize(
    ("machine", "kinds", "latest", "before"),
    [
        (SKYLAKE, "any", {"mispred": 1, "cycles": 1}, {"predicted": 1, "cycles": 7}),
        (SKYLAKE, "any,no_flags,no_cycles", {}, {}),
        (
            GOLDEN_COVE,
            "any,no_flags,no_cycles",
            {"mispred": 1, "cycles": 1, "type": COND},
            {"predicted": 1, "cycles": 7, "type": IND_CALL},
        ),
        (ZEN4, "any", {"mispred": 1, "spec": 2}, {"predicted": 1, "spec": 2}),
        (POWER9, "any", {"mispred": 1}, {"predicted": 1}),
    ],
)
def test_given_branches_have_the_flags_of_the_model(on, machine, kinds, latest, before):
    box = on(machine, task=GIVEN)
    box.write("tasks/100/rates", "cycles 1e9")

    entries = sample(box, kinds)["branch_stack"]["entries"]

    assert [{key: value for key, value in entry.items() if value} for entry in entries[:2]] == [
        {"from": 0x2010, "to": 0x2004, **latest},
        {"from": 0x1000, "to": 0x2000, **before},
    ]


@pytest.mark.parametrize(
    ("order", "flags"), [("little", 0b10 | 7 << 4), ("big", 0b01 << 62 | 7 << 44)]
)
def test_flags_are_bit_fields_of_the_byte_order(on, order, flags):
    box = on(SKYLAKE, task={"branches": ["call 0x1000 0x2000 cycles=7"]}, byte_order=order)
    event = box.open(
        "cycles pid=100 sample_period=1e6 sample_type=branch_stack branch_sample_type=any"
    )
    box.advance("1ms")

    words = struct.unpack_from("<4Q" if order == "little" else ">4Q", event.drain(), 8)

    assert words == (32, 0x1000, 0x2000, flags)


@pytest.mark.parametrize(
    ("machine", "same", "different"),
    [
        (SKYLAKE, "any,in_tx,type_save,no_flags", "any_call"),
        (SKYLAKE, "any", "any,no_flags,no_cycles"),
        (GOLDEN_COVE, "any,no_flags,no_cycles", "any,user"),
    ],
)
def test_events_with_different_filters_cannot_run_together(on, machine, same, different):
    box = on(machine)
    leader = box.open(request("any"))
    box.open(request(same, "instructions", f"group={leader}"))

    with fails_with(errno.EINVAL, "the branch filter"):
        box.open(request(different, "branches", f"group={leader}"))


def test_on_intel_a_filter_takes_the_hardware_though_no_sample_has_the_branches(on):
    box = on(SKYLAKE)
    unused = "cycles pid=100 branch_sample_type="
    on(ZEN4).open(f"{unused}call_stack")
    with fails_with(errno.EINVAL):
        box.open(f"{unused}call_stack,any")

    box.open(f"{unused}any sample_type=read")  # it only counts, for its leader's samples
    box.open("intel_pt// pid=100")
    with fails_with(errno.EBUSY):
        box.open(f"{unused}any")


def test_the_file_of_branches_reads_back_and_takes_effect(on):
    box = on(SKYLAKE)
    event = box.open(request("any"))
    box.advance("1ms")
    box.write("tasks/100/branches", "call main 'operator new' mispredicted")
    box.advance("1ms")

    first, second = (record["branch_stack"]["entries"][0] for record in event.records("SAMPLE"))

    assert box.text("tasks/100/branches") == "call main 'operator new' mispredicted cycles=1\n"
    assert (first["mispred"], second["mispred"]) == (0, 1)


@pytest.mark.parametrize("line", ["call main", "hop a b", "call 0xz b", "call a b cycles=65536"])
def test_a_bad_branch_is_refused(on, line):
    box = on(SKYLAKE)

    with fails_with(errno.EINVAL):
        box.write("tasks/100/branches", line)


def test_an_injected_stack_reaches_the_python_api(on):
    event = on(SKYLAKE).open(request("any,hw_index"))
    event.inject(
        type="SAMPLE", branch_stack={"hw_idx": 3, "entries": [{"from": 1, "to": 2, "abort": 1}]}
    )

    stack = records.parse(event.text("records")).branch_stack

    assert stack == records.BranchStack(
        nr=1, hw_idx=3, entries=(records.BranchEntry(from_=1, to=2, abort=1),)
    )
    with fails_with(errno.EINVAL, "16-bit"):
        event.inject(type="SAMPLE", branch_stack={"entries": [{"from": 1, "to": 2, "cycles": -1}]})

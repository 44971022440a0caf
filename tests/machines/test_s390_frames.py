"""Sample modes and the back-chain walk of s390's perf_event.c, as it was in 2013."""

from errno import EINVAL

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perffs.abi.constants import CONTEXT_KERNEL
from perffs.errors import StartError
from tests.support.machine import InProcess, fails_with

A1, A2, B1, B2, B3 = 0xA1, 0xA2, 0xB1, 0xB2, 0xB3
STACKS = """\
r15=0x13c00
0x13c00 back=0x13d00 ret=0xa0
0x13d00 back=0x13eb0 ret=0xa1
0x13eb0 back=0x0 ret=0xa2 r15=0x23d00
0x23d00 back=0x23eb0 ret=0xb1
0x23eb0 back=0x0 ret=0xb2 r15=0x3fffffff000
"""


def sampled(frames, event="cpu-clock", machine="s390", kernel=1, extra=""):
    box = InProcess(machine=machine)
    box.spawn(100, cpu=0, kernel=kernel, rates={"cycles": 1e9})
    box.write("tasks/100/frames", frames)
    slot = box.open(f"{event} pid=100 sample_period=1000000 sample_type=ip,callchain {extra}")
    box.advance("1ms")
    (sample,) = slot.records("SAMPLE")
    return sample


@pytest.mark.parametrize(
    ("change", "chain"),
    [
        ("", [A1, A2, A2, B1, B2, B2]),
        ("r15=0x23d00", [B2, B2]),
        ("r15=0x13eb0", []),
        ("r15=0", []),
        ("0x13d00 back=0x13c00 ret=0xa1", [A1]),
        ("0x13d00 back=0x23d00 ret=0xa1", [A1, B1, B2, B2]),
        ("0x23d00 back=0x23d00 ret=0xb1", [A1, A2, A2, B1]),
        ("0x23d00 back=0x23f68 ret=0xb1", [A1, A2, A2, B1]),
        ("0x23d00 back=0x23f60 ret=0xb1\n0x23f60 back=0 ret=0xb3", [A1, A2, A2, B1, B3]),
        ("r15=0x13c00 thread_stack=0x40000", [A1, A2, A2]),
    ],
)
def test_the_walk(change, chain):
    sample = sampled(STACKS + change)

    assert (sample["misc"], sample["ips"]) == (1, [CONTEXT_KERNEL, *chain])


def test_the_cores_depth_limit_applies():
    assert sampled(STACKS, extra="sample_max_stack=2")["ips"] == [CONTEXT_KERNEL, A1, A2]


def test_a_31_bit_kernel_masks_addresses(machine_file):
    machine = machine_file('extends = "s390"\narch = "s390"')
    change = "0x13d00 back=0x80013eb0 ret=0x800000a1"

    assert sampled(STACKS + change, machine=machine)["ips"][1:] == [A1, A2, A2, B1, B2, B2]


def test_a_user_mode_sample_has_no_kernel_chain():
    sample = sampled(STACKS, kernel=0)

    assert sample["misc"] == 2
    assert CONTEXT_KERNEL not in sample["ips"]


def test_the_sampling_facility_records_no_stack_pointer():
    sample = sampled(STACKS + "r15=0x13c00 ip=sie_exit", event="cycles")

    assert (sample["misc"], sample["ips"]) == (1, [CONTEXT_KERNEL])


def sie_exit():
    lines = InProcess(machine="s390").text("proc/kallsyms").splitlines()
    return next(int(line.split()[0], 16) for line in lines if line.endswith(" sie_exit"))


@pytest.mark.parametrize(
    ("registers", "misc", "ip"),
    [
        ("r15=0x13c00 ip=sie_exit guest_user=0x80001234", 5, 0x80001234),
        ("r15=0x13c00 ip=sie_exit guest_kernel=0x4242", 4, 0x4242),
        ("r15=0x13c00 ip=sie_exit+2 guest_user=0x80001234", 1, sie_exit() + 2),
        ("r15=0 ip=sie_exit guest_user=0x80001234", 1, sie_exit()),
    ],
)
def test_a_sample_exactly_at_sie_exit_is_the_guests(registers, misc, ip):
    sample = sampled(STACKS + registers)

    assert (sample["misc"], sample["ip"]) == (misc, ip)


ADDRESSES = st.sampled_from([0, 1, 0x10000, 0x13D00, 0x13EB0, 0x13F60, 0x20000, 0x23EB0, 2**64 - 1])


@given(st.lists(st.tuples(ADDRESSES, ADDRESSES, ADDRESSES), max_size=9), ADDRESSES)
def test_any_corruption_ends_the_walk_and_repeats_no_frame(frames, r15):
    lines = [f"{at} back={back} ret={at or 1} r15={saved}" for at, back, saved in frames]

    chain = [ip for ip in sampled("\n".join([f"r15={r15}", *lines]))["ips"][1:] if ip]

    assert chain == sorted(chain)
    assert all(chain.count(ip) <= 2 for ip in chain)


def test_frames_change_the_next_sample_and_read_back(boot):
    box = boot(f'[[task]]\npid = 100\nkernel = 1\nframes = """{STACKS}"""', machine="s390")
    event = box.open("cpu-clock pid=100 sample_period=1000000 sample_type=callchain")
    assert box.text("tasks/100/frames") == STACKS

    box.advance("1ms")
    box.write("tasks/100/frames", "r15=0x23d00", append=True)
    box.advance("1ms")

    assert [len(sample["ips"]) for sample in event.records("SAMPLE")] == [7, 3]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("0x10 bak=1", "did you mean 'back'"),
        ("0x10 back", "must be r15=ADDR"),
        ("r15=zzz", "r15 must be a number"),
        ("r15=1 guest_user=1 guest_kernel=1", "one mode"),
    ],
)
def test_a_bad_line_is_refused(boot, line, reason):
    box = boot(machine="s390")
    box.spawn(100)

    with fails_with(EINVAL, reason):
        box.write("tasks/100/frames", line)


def test_only_s390_has_frames(boot, box):
    assert "frames" not in box.listdir("tasks/100")
    with pytest.raises(StartError, match=r"task\[0\].frames: .* this machine is x86_64"):
        boot('[[task]]\nframes = ["r15=0x13c00"]')

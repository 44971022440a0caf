"""rivals and ctl/straddle."""

import errno
import struct

import pytest

from perffs.abi import constants as c
from perffs.abi import records
from tests.kernel.programs import Program
from tests.support.machine import MS, fails_with


def owners(box, cpu, pmu="cpu"):
    lines = box.text(f"hw/{pmu}/counters").splitlines()
    return [line.rpartition("=")[2] for line in lines if line.startswith(f"cpu={cpu} ")]


def test_a_pinned_rival_leaves_the_rest_of_the_counters_to_share(box):
    events = [box.open("cycles pid=100") for _ in range(2)]
    box.write("rivals", "pinned cpu=0 counters=3")

    box.advance("16ms")

    assert [event.ms() for event in events] == [(16, 8), (16, 8)]
    assert (owners(box, 0).count("rival"), owners(box, 1)) == (3, ["-"] * 4)
    assert box.text("rivals") == "pinned cpu=0 counters=3\n"
    assert [event.id for event in (*events, box.open("cycles pid=100"))] == [1, 2, 3]


def test_counters_come_back_at_the_next_rotation_after_the_rival_has_gone(box):
    event = box.open("cycles pid=100")
    box.write("rivals", "pinned")
    box.advance("8ms")

    box.write("rivals", "")
    box.advance("8ms")

    assert event.ms() == (16, 4)
    box.kernel.check_invariants()


@pytest.mark.parametrize(
    ("machine", "pmu", "cpu"),
    [("intel-skylake", "cpu", 0), ("intel-hybrid", "cpu_atom", 20), ("amd-zen4", "cpu", 0)],
)
def test_a_pinned_rival_takes_all_but_the_watchdogs_even_after_hotplug(boot, machine, pmu, cpu):
    box = boot(machine=machine, watchdog=True, set=["rivals=pinned"])

    box.set_online(cpu, False)
    box.set_online(cpu, True)

    assert set(owners(box, cpu, pmu)) == {"rival", "nmi_watchdog"}
    box.kernel.check_invariants()


@pytest.mark.parametrize("target", ["pid=100", "cpu=0"])
def test_a_flexible_rival_multiplexes_even_one_event_and_leaves_with_it(box, target):
    box.write("rivals", "flexible")
    event = box.open(f"cycles {target}")

    box.advance("4ms")
    assert event.ms() == (4, 0)
    box.advance("16ms")
    assert (event.ms(), event.truth) == ((20, 16), 20 * MS)

    event.close()
    assert owners(box, 0) == ["-"] * 4
    box.kernel.check_invariants()


def test_a_flexible_rival_follows_inherited_copies(box):
    box.write("rivals", "flexible")
    event = box.open("cycles pid=100 inherit")
    box.write("tasks/100/ctl/fork", "pid=101 cpu=1")

    box.advance("20ms")
    box.rmdir("tasks/101")
    box.rmdir("tasks/100")

    assert event.ms() == (40, 32)
    event.close()
    box.kernel.check_invariants()


@pytest.mark.parametrize(
    ("machine", "line", "reason"),
    [
        ("generic", "pined", "did you mean 'pinned'"),
        ("generic", "pinned counters=5", "counters must be from 1 to 4"),
        ("generic", "pinned cpu=9", "there is no CPU 9"),
        ("generic", "pinned cpu=", "cpu= needs a list"),
        ("generic", "flexible cpu=0", "unknown key 'cpu'"),
        ("s390", "pinned", "has no counters that events compete for"),
    ],
)
def test_a_bad_rival_is_refused(boot, machine, line, reason):
    with fails_with(errno.EINVAL, reason):
        boot(machine=machine).write("rivals", line)


@pytest.mark.parametrize("mode", ["", "overwrite", "write_backward"])
def test_straddling_an_empty_ring_of_the_tree_adds_no_record(box, mode):
    event = box.open(f"cycles pid=100 sample_period=1000000 sample_type=tid,time pages=1 {mode}")

    event.ctl("straddle")
    box.advance("1ms")

    written = event.status["head"] if "backward" not in mode else 2**64 - event.status["head"]
    assert written == 4096 - 8 + 24
    assert [(one["type"], one["time"]) for one in event.records()] == [("SAMPLE", MS)]


def test_a_program_is_given_records_to_read_up_to_the_end(box):
    program = Program(box)
    fd = program.open(sample_period=MS, sample_type=c.SAMPLE_TIME, sample_id_all=1)
    ring, file = program.mmap(fd, 1), program.files[fd]
    box.advance("1ms")

    file.straddle(may_skip=False)
    head, tail = struct.unpack_from("QQ", ring, c.PAGE_DATA_HEAD)
    layout = records.layout_of(file.attr, "little")
    _, *fillers = map(layout.decode, records.split(ring[4096 : 4096 + head], "little"))
    struct.pack_into("Q", ring, c.PAGE_DATA_TAIL, head)
    box.advance("1ms")
    file.poll()

    assert (head, tail) == (4096 - 8, 0)
    assert {(one["type"], one["lost"], one["sample_id"]["time"]) for one in fillers} == {
        ("LOST_SAMPLES", 0, MS)
    }
    assert layout.decode(ring[-8:] + ring[4096 : 4096 + 8])["time"] == 2 * MS

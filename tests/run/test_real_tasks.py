"""What a real task's events say of it: every record, and its time and faults by mode."""

import re
import textwrap
import time

import pytest

from perffs.abi.constants import MISC_SWITCH_OUT
from perffs.run.threads.sensors import Switch
from perffs.run.threads.switches import SwitchFilter
from tests.run.reports import record_counts
from tests.support.commands import require

HELPERS = """
EXCLUDE_USER, MMAP_DATA, CONTEXT_SWITCH = 1 << 4, 1 << 17, 1 << 26
NAMESPACES, BUILD_ID = 1 << 28, 1 << 34
RECORD_NAMES.update({14: "SWITCH", 16: "NAMESPACES"})
CODE = mmap.PROT_READ | mmap.PROT_EXEC

def exactly(bits, **fields):
    attr = Attr(**fields)
    struct.pack_into("Q", attr.buffer, 40, bits)
    return attr.open()

def heard(bits, work, **fields):
    fd = exactly(bits, **{"config": SW_DUMMY, **fields})
    ring = Ring(fd, 64)
    work()
    count(fd)
    return ring.drain()

def map_briefly(prot, times):
    with open("/bin/sh") as file:
        for _ in range(times):
            libc("munmap", map_pages(file.fileno(), 1, prot, mmap.MAP_PRIVATE), PAGE)
"""
HOSTS = pytest.mark.parametrize("without", [None, "host-events"])


@pytest.fixture
def sees(me):
    def script(source, *flags, **options):
        return me.script(HELPERS + textwrap.dedent(source), "--uid", 0, *flags, **options)

    return script


# Switches


def test_each_sleep_is_a_switch_out_and_in_at_its_own_time(sees):
    source = """
        def work():
            for _ in range(5):
                time.sleep(0.02)
        records = heard(CONTEXT_SWITCH | SAMPLE_ID_ALL, work, sample_type=SAMPLE_TIME)
        for out, back in zip(records, records[1:]):
            if out.misc == 0x2000:
                print(back.misc, (back.unpack("Q")[0] - out.unpack("Q")[0]) // MS)
    """

    sleeps = [tuple(map(int, line.split())) for line in sees(source)]

    assert len([ms for misc, ms in sleeps if misc == 0 and ms >= 19]) == 5


def test_waiting_for_the_daemon_makes_no_switch_record(sees):
    source = """
        fd = event()
        records = heard(CONTEXT_SWITCH, lambda: [count(fd) for _ in range(1000)])
        print(sum(record.misc == 0x2000 for record in records))
    """

    assert int(*sees(source)) < 100


def test_mapping_a_ring_makes_no_switch_record(sees):
    """perffs stops the thread a dozen times for each. Only the sleeps in between are its own."""
    source = """
        def work():
            for _ in range(20):
                Ring(event(), 1)
                time.sleep(0.02)
        print(sum(record.misc == 0x2000 for record in heard(CONTEXT_SWITCH, work)))
    """

    # A busy host can preempt the thread just before a sleep, and keep it off for all of it.
    assert 18 <= int(*sees(source)) < 40


def out_a_second_ago():
    return Switch(time.monotonic_ns() - 10**9, MISC_SWITCH_OUT)


@pytest.mark.parametrize("waits_for_us", [True, False])
def test_a_daemon_that_was_held_up_still_tells_a_wait_for_it_from_a_sleep(waits_for_us):
    switches, switch = SwitchFilter(has_requests=lambda: True), out_a_second_ago()

    told = switches.true_ones([switch])
    if waits_for_us:
        switches.note_served()
    time.sleep(0.01)
    told += switches.true_ones([])

    assert told == ([] if waits_for_us else [switch])


def test_a_sleep_is_told_at_once_if_no_request_waits():
    """The next thing may be that its event is disabled."""
    switches, switch = SwitchFilter(has_requests=lambda: False), out_a_second_ago()

    assert switches.true_ones([switch]) == [switch]


def test_a_switch_whose_call_may_be_on_its_way_is_held(monkeypatch):
    monkeypatch.setattr(time, "monotonic_ns", lambda: 10**9)
    switches, just_now = SwitchFilter(has_requests=lambda: False), Switch(10**9, MISC_SWITCH_OUT)

    assert (switches.true_ones([just_now]), switches.held) == ([], just_now)


def test_perf_record_finds_switches_around_the_samples(me):
    require("perf")
    record = ("perf", "record", "--no-bpf-event", "-N", "-o", "perf.data", "--switch-events")
    source = "from probe import *\nfor _ in range(5): spin(5); time.sleep(0.01)"

    me.run("--", *record, me.perffs[0], "-c", source)

    script = me.native("perf", "script", "--show-switch-events", "-F", "time,event").stdout
    letters = {"OUT": "o", "IN": "i", "cycles": "s"}
    story = "".join(letters[word] for word in re.findall("OUT|IN|cycles", script))
    assert re.fullmatch("(s*oi|i)*s*o?", story) and story.count("soi") >= 5, story
    assert record_counts(me).get("LOST", 0) == 0


# Mappings and names


@HOSTS
def test_each_mapping_of_code_has_a_record(sees, without):
    source = "print(*[r.text(64) for r in heard(MMAP | MMAP2, lambda: map_briefly(CODE, 3))])"

    (names,) = sees(source, without=without)

    assert len(names.split()) == 3 and len(set(names.split())) == 1


def test_short_lived_data_mappings_have_records(sees):
    source = """
        records = heard(MMAP_DATA, lambda: map_briefly(mmap.PROT_READ, 20))
        print(sum(record.text(32) == os.path.realpath("/bin/sh") for record in records))
    """

    assert sees(source) == ["20"]


def test_code_that_mprotect_makes_has_a_record(sees):
    source = """
        at, _ = map_file(mmap.PROT_READ)
        (record,) = heard(MMAP, lambda: libc("mprotect", at, PAGE, CODE))
        print(record.unpack("QQ", 8) == (at, PAGE))
    """

    assert sees(source) == ["True"]


@HOSTS
def test_a_mapping_carries_its_files_build_id(me, sees, without):
    source = """
        (record,) = heard(MMAP | MMAP2 | BUILD_ID, lambda: map_briefly(CODE, 1))
        print(hex(record.misc), record.body[36 : 36 + record.body[32]].hex())
    """
    require("readelf")
    expected = re.search(r"Build ID: (\w+)", me.native("readelf", "-n", "/bin/sh").stdout)[1]

    assert sees(source, without=without) == [f"0x4002 {expected}"]


def test_each_name_has_one_record_however_it_is_set(sees):
    source = """
        def work():
            for name in "abc":
                Path("/proc/self/comm").write_text(name)
            rename("d")
        print(*[record.text(8) for record in heard(COMM, work)])
    """

    assert sees(source) == ["a b c d"]


@HOSTS
def test_unshare_is_announced_with_the_new_namespace(sees, without):
    source = """
        CLONE_NEWUSER = 0x10000000
        (record,) = heard(NAMESPACES, lambda: libc("unshare", CLONE_NEWUSER))
        print(record.name, record.unpack("Q", 88) == (os.stat("/proc/self/ns/user").st_ino,))
    """

    assert sees(source, without=without) == ["NAMESPACES True"]


# The order of records

IN_ORDER = """
    def story(records):
        times = [record.unpack("Q", -8)[0] for record in records]
        print("".join(record.name[0] for record in records), times == sorted(times))
"""


@HOSTS
@pytest.mark.parametrize(
    ("bits", "action", "letter"),
    [("TASK", "Child(int).finish()", "F"), ("MMAP", "map_briefly(CODE, 1)", "M")],
)
def test_a_record_comes_after_the_samples_before_it(sees, without, bits, action, letter):
    source = f"""
    def work():
        for _ in range(10):
            spin(4)
            {action}
    child = Child(work)
    fd = event(child.pid, period=MS // 4, bits={bits} | SAMPLE_ID_ALL, sample_type=SAMPLE_TIME)
    ring = Ring(fd, 64)
    child.finish()
    story(ring.drain())
    """

    story, in_order = sees(IN_ORDER + source, without=without)[0].split()

    assert story.count(f"S{letter}") == 10 and in_order == "True"


def test_a_fault_comes_before_the_next_mapping(sees):
    source = """
    def work():
        for _ in range(20):
            ctypes.memset(map_pages(-1, 1, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS), 1, 1)
    faults = {"config": SW_PAGE_FAULTS, "period": 1, "sample_type": SAMPLE_TIME}
    story(heard(MMAP_DATA | SAMPLE_ID_ALL, work, **faults))
    """

    story, in_order = sees(IN_ORDER + source)[0].split()

    assert story.count("MS") >= 20 and in_order == "True"


# Faults and modes


def test_a_sample_of_a_fault_has_its_address(sees):
    source = """
        area = map_pages(-1, 8, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        touched = [area + n * PAGE + n for n in range(8)]
        def work():
            for address in touched:
                ctypes.memset(address, 1, 1)
        records = heard(0, work, config=SW_PAGE_FAULTS, period=1, sample_type=SAMPLE_ADDR)
        print([at for record in records for at in record.unpack("Q") if at in touched] == touched)
    """

    assert sees(source) == ["True"]


def test_the_faults_that_a_system_call_takes_are_the_kernels(sees):
    source = """
        area = map_pages(-1, 256, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        user = exactly(EXCLUDE_KERNEL, config=SW_PAGE_FAULTS)
        kernel = exactly(EXCLUDE_USER, config=SW_PAGE_FAULTS)
        libc("read", os.open("/dev/zero", os.O_RDONLY), area, 256 * PAGE)
        print(count(user) < 100, count(kernel) >= 256)
    """

    assert sees(source) == ["True True"]


KERNEL_SHARE = """
    def kernel_share(work):
        user, kernel = (exactly(bits, type=0, config=0) for bits in (EXCLUDE_KERNEL, EXCLUDE_USER))
        work()
        in_kernel = count(kernel)
        return in_kernel / (in_kernel + count(user))

    def read_zeros():
        zeros, buffer = open("/dev/zero", "rb", 0), bytearray(1 << 22)
        end = time.thread_time() + 1  # over less, the ticks of a busy host misjudge the share
        while time.thread_time() < end:
            zeros.readinto(buffer)
"""


@HOSTS
def test_in_real_time_a_task_is_in_the_kernel_when_it_really_is(sees, without):
    source = KERNEL_SHARE + "    print(kernel_share(lambda: spin(300)), kernel_share(read_zeros))"

    computing, reading = map(float, sees(source, without=without)[0].split())

    assert computing < 0.25 and reading > 0.75


def test_on_a_manual_clock_it_never_is(sees):
    assert sees(KERNEL_SHARE + "    print(kernel_share(read_zeros))", "--step", "1s") == ["0.0"]


@HOSTS
def test_samples_say_which_mode_they_found(sees, without):
    source = """
    records = heard(0, read_zeros, type=0, config=0, period=4_000_000, sample_type=SAMPLE_IP)
    print(sum(r.misc == 1 and r.unpack("q")[0] < 0 for r in records) / len(records))
    """

    assert float(*sees(KERNEL_SHARE + source, without=without)) > 0.6


# What the host makes impossible


@pytest.mark.parametrize(
    ("opening", "says"),
    [
        ("tracker(CONTEXT_SWITCH)", "no SWITCH records"),
        ("tracker(MMAP_DATA)", "data mappings are announced late"),
        ("event(config=SW_PAGE_FAULTS, period=1, sample_type=SAMPLE_ADDR)", "have no addr"),
        ("exactly(EXCLUDE_USER, config=SW_PAGE_FAULTS)", "counts as taken in user mode"),
        ("event(type=0, config=0, period=10**6, bits=MMAP | MMAP2 | COMM | TASK)", ""),
    ],
)
def test_without_host_events_only_what_is_asked_for_and_missing_is_warned_of(me, opening, says):
    source = f"from probe import *\n{HELPERS}\n{opening}; {opening}"

    done = me.run("--uid", 0, me.perffs[0], "-c", source, without="host-events")

    assert says in done.stderr and len(done.stderr.splitlines()) == bool(says)


def test_a_child_that_its_parent_traces_is_counted_to_its_end(sees):
    source = """
        PTRACE_TRACEME, PTRACE_CONT = 0, 7
        for _ in range(5):
            if not (child := os.fork()):
                libc("ptrace", PTRACE_TRACEME, 0, 0, 0)
                os.kill(os.getpid(), signal.SIGSTOP)
                spin(2)
                os._exit(0)
            os.waitpid(child, 0)
            fd = event(child)
            libc("ptrace", PTRACE_CONT, child, 0, 0)
            os.waitpid(child, 0)
            print(count(fd) >= 1.9 * MS)
    """

    assert sees(source) == ["True"] * 5


def test_stress_ng_scales_its_multiplexed_events_back_to_their_rates(me):
    require("stress-ng")
    rates = ("--rate", "cycles=1e9", "--rate", "instructions=3e9")

    done = me.run("--uid", 0, *rates, "stress-ng", "--cpu", 1, "--cpu-ops", 50, "--perf")

    per_cycle = re.search(r"\((\S+) instr. per cycle\)", done.stdout + done.stderr)
    assert float(per_cycle[1]) == pytest.approx(3, rel=0.1)

"""Sampled loads and stores on Intel and POWER, AMD's IBS, and a simulated task's registers."""

import errno
import struct
from collections import Counter

import pytest

from perffs import records
from tests.support.machine import fails_with

FIELDS = "sample_type=ip,addr,weight,data_src,phys_addr,data_page_size"
LOADS = "cpu/event=0xcd,umask=1,ldlat={}/pp"
ACCESSES = [
    "load 0x5000 level=L1 weight=6",
    "load 0x6000-0x6040 level=L3 latency=60 weight=2",
    "store 0x7000 level=L2 page_size=2M weight=2",
]
NOT_AVAILABLE = 0x1E05080021


def samples(box, request, count=400):
    box.write("tasks/100/rates", request.split()[0].removesuffix("pp").removesuffix(":") + " 1e9")
    event = box.open(f"{request} pid=100 sample_period=100000 pages=64")
    box.advance(f"{count * 100}us")
    return event.records("SAMPLE")


def test_load_latency_samples_land_on_the_loads_by_weight(on):
    found = samples(on("intel-skylake", task={"accesses": ACCESSES}), f"{LOADS.format(3)} {FIELDS}")

    pages = Counter(sample["addr"] >> 12 for sample in found)
    assert pages == {5: pytest.approx(300, abs=30), 6: pytest.approx(100, abs=30)}
    assert {sample["addr"] for sample in found} == {0x5000, *range(0x6000, 0x6040, 8)}
    # As perf shows them on a real Skylake: "L1 hit" and "L3 hit", with "L1 or L2 hit" of the TLB.
    sources = {(sample["weight"], sample["data_src"]) for sample in found}
    assert sources == {(5, 0x10268100142), (60, 0x10668100842)}


def test_ldlat_leaves_only_slower_loads(on):
    box = on("intel-skylake", task={"accesses": ACCESSES})

    assert {sample["weight"] for sample in samples(box, f"{LOADS.format(59)} {FIELDS}")} == {60}
    assert samples(box, f"{LOADS.format(60)} {FIELDS}") == []


def test_skylake_knows_of_a_store_only_whether_it_hit_the_l1(on):
    box = on("intel-skylake", task={"accesses": ACCESSES})

    sample = samples(box, f"cpu/mem-stores/pp {FIELDS}", 1)[0]

    assert (sample["addr"], sample["weight"], sample["data_src"]) == (0x7000, 0, 0x1E05080184)
    assert (sample["data_page_size"], sample["phys_addr"] % 2**21) == (2**21, 0x7000)


@pytest.mark.parametrize("event", ["cpu/mem-loads/", "cycles:pp"])
def test_other_events_report_no_access(on, event):
    sample = samples(on("intel-skylake"), f"{event} {FIELDS}", 1)[0]

    assert (sample["addr"], sample["phys_addr"], sample["data_src"]) == (0, 0, NOT_AVAILABLE)


def test_an_access_can_belong_to_one_function(on):
    task = {"stacks": ["main;a 1", "main;b 1"], "accesses": ["load 0xa0 in=a", "load 0xb0 in=b"]}

    found = samples(on("intel-skylake", task=task), f"{LOADS.format(3)} {FIELDS}")

    assert len({(sample["ip"], sample["addr"]) for sample in found}) == 2


@pytest.mark.parametrize(
    ("machine", "request_"),
    [("intel-skylake", LOADS.format(30)), ("amd-zen4", "ibs_op/l3missonly=1/")],
)
def test_there_are_samples_only_while_the_task_makes_such_accesses(on, machine, request_):
    box = on(machine, task={"accesses": ["load 0xa0", "load 0xb0 level=RAM in=walk"]})
    event = box.open(f"{request_} pid=100 sample_period=4096 sample_type=addr")
    box.advance("2ms")
    assert (event.value, event.records()) == (0, [])

    box.write("tasks/100/stacks", "main;walk 1", append=True)
    box.advance("20ms")

    assert {sample["addr"] for sample in event.records("SAMPLE")} == {0xB0}


@pytest.mark.parametrize("order", ["little", "big"])
def test_golden_cove_adds_the_instructions_latency_to_weight_struct(on, order):
    box = on("intel-sapphirerapids", task={"accesses": ["load 0x8 latency=40"]}, byte_order=order)
    event = box.open("cpu/mem-loads/pp pid=100 sample_period=1000 sample_type=weight_struct")
    box.advance("10ms")

    sample = records.parse(event.text("records").splitlines()[0])

    assert sample.weight_struct == (40, 42, 0)
    in_memory = (
        struct.pack("<IHH", 40, 42, 0) if order == "little" else struct.pack(">HHI", 0, 42, 40)
    )
    assert event.drain()[8:16] == in_memory


def test_power_needs_no_precise_ip(on):
    box = on("power9", task={"accesses": ["load 0x8 level=L2"]})

    sample = samples(box, f"cpu/mem-loads/ {FIELDS}", 1)[0]

    assert (sample["addr"], sample["weight"], sample["data_src"]) == (8, 14, 0x400200442)


def test_the_file_of_accesses_reads_back(on):
    box = on(
        "generic",
        task={
            "accesses": ["store 16-0x20 level=ram 'in=a b' page_size=2M", "load 0x1401000 name=x"]
        },
    )
    shown = "store 0x10-0x20 level=RAM latency=250 page_size=2097152 'in=a b' weight=1\n"
    shown += "load 0x1401000 level=L1 latency=5 name=x weight=1\n"

    assert box.text("tasks/100/accesses") == shown
    box.write("tasks/100/accesses", shown)
    assert box.text("tasks/100/accesses") == shown


@pytest.mark.parametrize(
    "line",
    [
        *("load", "fetch 8", "load 9-8", "load 8 level=L9", "load 8 page_size=3", "load 8 x=1"),
        *("load 0x2000000 name=on_the_heap", "load 0x1401000-0x1404000 name=too_long"),
        *("load 8 in=", "load 8 name=", "load 8 page_size=2"),
    ],
)
def test_a_bad_access_is_refused(on, line):
    box = on("generic")

    with fails_with(errno.EINVAL):
        box.write("tasks/100/accesses", line)


# Registers


@pytest.mark.parametrize(("machine", "pc"), [("generic", 8), ("arm-neoverse", 32), ("power9", 32)])
def test_the_program_counter_is_the_sampled_address(on, machine, pc):
    request = f"cycles sample_type=ip,regs_intr sample_regs_intr={1 << pc}"

    sample = samples(on(machine), request, 1)[0]

    assert sample["regs_intr"] == {"abi": 2, "regs": [sample["ip"]]}


def test_user_registers_are_those_of_the_entry_to_the_kernel(on):
    box = on("generic", task={"stacks": ["main;vfs_read_[k] 1"]})

    sample = samples(box, "cycles sample_type=callchain,regs_user sample_regs_user=0x100", 1)[0]

    assert sample["regs_user"]["regs"] == sample["ips"][-1:]


def test_a_kernel_thread_has_no_user_registers(on):
    box = on("generic", task={"kernel_thread": True})

    sample = samples(box, "cycles sample_type=regs_user sample_regs_user=0x100", 1)[0]

    assert sample["regs_user"] == {"abi": 0, "regs": []}


# IBS


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        ("ibs_op//", errno.EINVAL),
        ("ibs_op//u sample_period=65536", errno.EINVAL),
        ("ibs_op/config=0x1000/ sample_period=65536", errno.EINVAL),
        ("ibs_fetch/config=0x80000/ sample_period=65536", errno.EINVAL),
        (
            "ibs_op// sample_period=65536 sample_type=branch_stack branch_sample_type=any",
            errno.EOPNOTSUPP,
        ),
        ("cycles:ppp sample_period=65536", errno.EOPNOTSUPP),
        ("cycles:upp sample_period=65536", errno.EINVAL),
        ("instructions:p sample_period=65536", errno.ENOENT),
    ],
)
def test_ibs_refusals(on, request_, code):
    box = on("amd-zen4")

    with fails_with(code):
        box.open(f"{request_} cpu=0")


def test_a_group_has_one_event_of_ibs(on):
    box = on("amd-zen4")
    leader = box.open("ibs_op// cpu=0 sample_period=65536")

    with fails_with(errno.EINVAL, "only one"):
        box.open(f"ibs_op// cpu=0 sample_period=65536 group={leader}")


def test_ibs_follows_a_task_only_from_6_2(on):
    box = on("amd-zen4", kernel="6.1")

    with fails_with(errno.EINVAL):
        box.open("ibs_op// pid=100 sample_period=65536")


@pytest.mark.parametrize(("event", "config"), [("cycles:p", 0), ("r76:pp", 0), ("rc1:p", 1 << 19)])
def test_a_precise_event_is_forwarded_to_ibs_op(on, event, config):
    opened = on("amd-zen4").open(f"{event} pid=100 sample_period=65536")

    assert (opened.status["pmu"], opened.attr["config"]) == ("ibs_op", config)


@pytest.mark.parametrize("request_", ["ibs_op// sample_period=100015", "ibs_op/config=6250/"])
def test_an_ibs_period_is_a_multiple_of_16(on, request_):
    box = on("amd-zen4")
    event = box.open(f"{request_} pid=100 sample_type=period,time")
    box.advance("100us")

    assert [(one["period"], one["time"]) for one in event.records()] == [(100_000, 100_000)]


def test_the_raw_data_of_ibs_op_agrees_with_the_fields(on):
    found = samples(on("amd-zen4", task={"accesses": ACCESSES}), f"ibs_op// {FIELDS},raw")

    for sample in found:
        raw = bytes.fromhex(sample["raw"])
        caps, control, ip, _, _, data3, linear, physical, _ = struct.unpack("<I8Q", raw)
        assert (caps, control & 0xFFFF, sample["misc"] >> 14) == (0xBFF, 100_000 // 16, 1)
        assert (ip, linear, physical) == (sample["ip"], sample["addr"], sample["phys_addr"])
        assert (data3 & 3) == {0: 0, 5: 1, 6: 1, 7: 2}[linear >> 12]
        assert data3 >> 32 & 0xFFFF == sample["weight"] == (60 if linear >> 12 == 6 else 0)
    assert sum(sample["data_src"] == NOT_AVAILABLE for sample in found) == pytest.approx(
        240, abs=40
    )


@pytest.mark.parametrize(("order", "layout"), [("little", "<I4Q"), ("big", ">I4Q")])
def test_ibs_fetch_reports_the_address_of_the_fetch(on, order, layout):
    sample = samples(on("amd-zen4", byte_order=order), "ibs_fetch// sample_type=ip,raw", 1)[0]

    _, control, linear, physical, _ = struct.unpack(layout, bytes.fromhex(sample["raw"]))

    assert (control >> 48 & 7, linear, physical % 4096) == (7, sample["ip"], sample["ip"] % 4096)


@pytest.mark.parametrize(("terms", "misses"), [("", 0), ("l3missonly=1", 1)])
def test_a_fetch_misses_the_caches_if_only_misses_are_wanted(on, terms, misses):
    sample = samples(on("amd-zen4"), f"ibs_fetch/{terms}/ sample_type=raw", 1)[0]

    (control,) = struct.unpack_from("<Q", bytes.fromhex(sample["raw"]), 4)

    assert [control >> bit & 1 for bit in (51, 58, 61)] == [misses] * 3  # union ibs_fetch_ctl


def test_the_control_register_follows_a_change_of_period(on):
    box = on("amd-zen4")
    event = box.open("ibs_op// pid=100 sample_period=0x10000 sample_type=raw")
    box.advance("66us")
    event.ctl("period", 0x120000)
    box.advance("1200us")

    controls = [struct.unpack_from("<Q", bytes.fromhex(s["raw"]), 4)[0] for s in event.records()]

    assert [control & 0x7F0FFFF for control in controls] == [0x1000, 0x102000]


@pytest.mark.parametrize(
    ("machine", "request_"),
    [
        ("amd-zen4", f"ibs_op// {FIELDS},raw,time"),
        ("intel-skylake", "cycles sample_type=time,branch_stack branch_sample_type=call_stack"),
        ("generic", "cycles sample_type=time,regs_user sample_regs_user=0x1c0"),
    ],
)
def test_batches_give_the_bytes_of_single_samples(on, machine, request_):
    rings = []
    task = {"stacks": ["main;a 1", "main;a;b;c 2"], "guest_kernel": 0.2}
    for steps in (1, 100):
        box = on(machine, task=task)
        event = box.open(f"{request_} pid=100 sample_period=100000 pages=8")
        for _ in range(steps):
            box.advance(f"{100_000 // steps}us")
            event.count()
        rings.append((event.drain(), event.status["lost"]))

    assert rings[0] == rings[1]
    assert len(rings[0][0]) > 30_000

"""Branches, accesses and AUX records: the header's bytes, from `inject` to every reader."""

import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from perffs import records
from tests.support.machine import InProcess

# The bit fields of struct perf_branch_entry.
WIDTHS = {"mispred": 1, "predicted": 1, "in_tx": 1, "abort": 1, "cycles": 16, "type": 4}
WIDTHS |= {"spec": 2, "new_type": 4, "priv": 3}
FIELDS = "addr,branch_stack,weight_struct,data_src,phys_addr,data_page_size,code_page_size,aux"
WORDS = ("addr", "weight", "data_src", "phys_addr", "data_page_size", "code_page_size")


def unsigned(bits):
    return st.integers(0, 2**bits - 1)


orders = st.sampled_from(["little", "big"])
entries = st.fixed_dictionaries(
    {"from": unsigned(64), "to": unsigned(64)} | {name: unsigned(n) for name, n in WIDTHS.items()}
)
samples = st.fixed_dictionaries(
    {name: unsigned(64) for name in WORDS}
    | {
        "branch_stack": st.fixed_dictionaries(
            {"hw_idx": unsigned(64), "entries": st.lists(entries, max_size=3)}
        ),
        "aux": st.binary(max_size=3).map(lambda data: (data * 8).hex()),
    }
)


def flags(entry, order):
    """A compiler fills a word's bit fields from its first byte."""
    fields = [f"{entry[name]:0{width}b}" for name, width in WIDTHS.items()]
    fields.append("0" * (64 - sum(WIDTHS.values())))
    return int("".join(fields if order == "big" else reversed(fields)), 2)


def injected(order, request, **record):
    """The record's body in the ring, and the record as `records` and the Python API give it."""
    box = InProcess(machine="intel-skylake", cpus=1, byte_order=order)
    event = box.open(f"{request} cpu=0")
    event.drain()
    event.inject(**record)
    (line,) = event.text("records").splitlines()
    (shown,), profile, data = event.records(), event.bytes("perf.data"), event.drain()
    assert data in profile
    return data[8:], shown, records.parse(line)


def words(order, *values):
    return struct.pack(f"{'<' if order == 'little' else '>'}{len(values)}Q", *values)


@settings(max_examples=20)
@given(orders, samples)
def test_a_sample_has_its_fields_in_the_headers_order(order, sample):
    request = f"cycles sample_period=1e9 sample_type={FIELDS} branch_sample_type=any,hw_index"
    stack, aux = sample["branch_stack"], bytes.fromhex(sample["aux"])

    body, shown, parsed = injected(order, request, type="SAMPLE", **sample)

    expected = words(order, sample["addr"], len(stack["entries"]), stack["hw_idx"])
    for entry in stack["entries"]:
        expected += words(order, entry["from"], entry["to"], flags(entry, order))
    expected += words(order, *(sample[name] for name in WORDS[1:]), len(aux)) + aux
    assert body == expected
    assert shown["branch_stack"] == {"nr": len(stack["entries"]), **stack}
    for name in WORDS:
        assert shown[name] == getattr(parsed, name) == sample[name]
    assert (shown["aux"], parsed.aux) == (sample["aux"], aux)
    for entry, wanted in zip(parsed.branch_stack.entries, stack["entries"], strict=True):
        assert (entry.from_, entry.to) == (wanted["from"], wanted["to"])
        assert all(getattr(entry, name) == wanted[name] for name in WIDTHS)


@settings(max_examples=10)
@given(
    orders, st.fixed_dictionaries(dict.fromkeys(("aux_offset", "aux_size", "flags"), unsigned(64)))
)
def test_an_aux_record_has_three_words(order, fields):
    body, shown, parsed = injected(order, "intel_pt// disabled", type="AUX", **fields)

    assert body == words(order, fields["aux_offset"], fields["aux_size"], fields["flags"])
    assert all(shown[name] == getattr(parsed, name) == value for name, value in fields.items())


@settings(max_examples=10)
@given(orders, unsigned(31), unsigned(31))
def test_an_itrace_start_record_has_two_ids(order, pid, tid):
    body, shown, parsed = injected(
        order, "intel_pt// disabled", type="ITRACE_START", pid=pid, tid=tid
    )

    assert body == pid.to_bytes(4, order) + tid.to_bytes(4, order)
    assert (shown["pid"], shown["tid"]) == (parsed.pid, parsed.tid) == (pid, tid)

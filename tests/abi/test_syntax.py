"""perf's event syntax, beyond the aliases that tests/machines checks against perf itself."""

import pytest


@pytest.mark.parametrize(
    ("event", "fields"),
    [
        ("cycles/period=100000/u", {"config": 0, "sample_period": 100_000, "exclude_kernel": 1}),
        ("branches/freq=99,name=b/", {"config": 4, "sample_freq": 99, "freq": 1}),
        ("read", {"type": 42, "config": 0x118}),
        ("reed", {"type": 4, "config": 0xEED}),
        ("L1-dcache-load-misses:kD", {"type": 3, "config": 0x10000, "pinned": 1}),
        ("cycles:u", {"exclude_kernel": 1, "exclude_hv": 1, "exclude_guest": 0, "disabled": 0}),
        ("cpu/event=0x0e,umask=1,inv,cmask=1/", {"type": 4, "config": 0x180010E}),
    ],
)
def test_an_event_becomes_its_attr(box, event, fields):
    attr = box.open(f"{event} cpu=0").attr

    assert {name: attr[name] for name in fields} == fields

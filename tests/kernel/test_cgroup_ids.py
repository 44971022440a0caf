"""The ids by which samples name cgroups."""

from tests.support.machine import MS


def test_a_cgroup_of_the_host_keeps_its_id_and_no_other_gets_it(box):
    box.kernel.name_cgroup("/real", 3)
    box.spawn(200, cpu=1, cgroup="/real")
    box.spawn(201, cpu=2, cgroup="/simulated")
    request = "cpu-clock sample_period=1e6 sample_type=cgroup"
    events = [box.open(f"{request} pid={pid}") for pid in (200, 201)]

    box.advance(2 * MS)

    real, simulated = (event.records("SAMPLE")[0]["cgroup"] for event in events)
    assert real == 3 and simulated not in (1, 3)

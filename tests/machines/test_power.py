"""POWER's core PMU, as core-book3s.c and isa207-common.c have it."""

from errno import EINVAL, EOPNOTSUPP

import pytest

from tests.machines.support import OPENS, group_outcome

FOUR = ["r100f0", "r200f0", "r300f0", "r400f2"]  # one for each general counter


@pytest.mark.parametrize(
    ("machine", "group", "expected"),
    [
        # power_pmu_event_init and hw_perf_cache_event
        ("power9", ["ref-cycles"], EOPNOTSUPP),
        ("power9", ["cycles config=10"], EOPNOTSUPP),
        ("power9", ["L1-dcache-stores"], EOPNOTSUPP),
        ("power9", ["dTLB-stores"], EINVAL),
        ("power9", ["LLC-stores"], EOPNOTSUPP),
        ("power8", ["LLC-stores"], OPENS),
        ("power9", ["cycles:ppp"], OPENS),
        ("power9", ["r1c058"], EINVAL),
        ("power8", ["r1c058"], OPENS),
        # is_event_valid, power9_check_attr_config and isa207_get_constraint
        ("power8", ["r100400"], EINVAL),
        ("power9", ["r100400"], OPENS),
        ("power9", ["r10000000000000"], EINVAL),
        ("power9", ["r0c0401e0"], EINVAL),
        ("power9", ["rf000401e0"], EINVAL),
        ("power9", ["r700f4"], EINVAL),
        ("power9", ["r500f4"], EINVAL),
        ("power8", ["r117080"], EINVAL),
        ("power8", ["r800000010000"], EINVAL),
        ("power8", ["ra00000010000"], OPENS),
        ("power9", ["cpu/mem-loads/", "r140101e2"], OPENS),
        ("power9", ["cpu/mem-loads/", "r1c0101e2"], EINVAL),
        ("power8", ["r100f0", "r200200f0"], EINVAL),
        ("power9", ["r100f0", "r1200f0"], EINVAL),
        # power_check_constraints, and POWER9's group_constraint_mask
        ("power9", ["r100f0", "r100f2"], EINVAL),
        ("power9", ["r300f0", "r3e054"], OPENS),
        ("power9", ["r300f0", "r400f2", "r3e054"], EINVAL),
        ("power9", ["r16880"], EINVAL),
        ("power9", ["r46880", "r16880"], OPENS),
        ("power9", ["r46880", "r16882"], EINVAL),
        ("power9", [*FOUR, "r500fa", "r600f4"], OPENS),
    ],
    ids=lambda value: " + ".join(value) if isinstance(value, list) else str(value),
)
def test_opening(boot, machine, group, expected):
    assert group_outcome(boot(machine=machine, cpus=2), *group) == expected


def test_cycles_and_instructions_use_pmc5_and_pmc6_only_for_a_task(boot):
    box = boot(machine="power9", cpus=2)
    box.spawn(100)

    assert group_outcome(box, *FOUR, "cycles", "instructions", target="pid=100") == OPENS
    assert group_outcome(box, *FOUR, "cycles", target="cpu=0") == EINVAL

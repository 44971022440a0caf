"""What a core PMU says of a sampled load or store: `addr`, `weight` and `data_src`."""

from perffs.abi import constants as c
from perffs.abi import data_source as src
from perffs.abi.attr import Attr
from perffs.config.pmus import MemoryEvent
from perffs.world.activity import Access, AccessFilter, Level

_LEVELS = {
    Level.L1: src.LVL_L1,
    Level.L2: src.LVL_L2,
    Level.L3: src.LVL_L3,
    Level.RAM: src.LVL_LOC_RAM,
}
_LEVEL_NUMBERS = {
    Level.L1: src.LVLNUM_L1,
    Level.L2: src.LVLNUM_L2,
    Level.L3: src.LVLNUM_L3,
    Level.RAM: src.LVLNUM_RAM,
}
_LDLAT_MASK = 0xFFFF
ISSUE_CYCLES = 2  # from an instruction's dispatch to its access; illustrative


def operation(access: Access) -> int:
    return src.OP_STORE if access.is_store else src.OP_LOAD


def hit_at(level: Level) -> int:
    """Both of data_src's ways to name a level."""
    return src.LVL_HIT | _LEVELS[level] | _LEVEL_NUMBERS[level]


def weight(attr: Attr, latency: int, instruction_latency: int) -> int:
    if attr.sample_type & c.SAMPLE_WEIGHT_STRUCT:
        return src.weight_struct(latency, min(instruction_latency, 0xFFFF))
    return latency


def access_filter(event: MemoryEvent, config1: int) -> AccessFilter:
    is_load = event.access == "load"
    has_ldlat = is_load and event.reports in ("latency", "latencies")
    return AccessFilter(is_load, not is_load, config1 & _LDLAT_MASK if has_ldlat else 0)


def access_fields(event: MemoryEvent, attr: Attr, access: Access) -> dict[str, object]:
    fields: dict[str, object] = {"addr": access.address}
    if event.reports == "address":
        return fields | {"data_src": _address_only_source(access)}
    source = _marked_source(access) if event.reports == "marked" else _latency_source(access)
    whole = access.latency + ISSUE_CYCLES if event.reports == "latencies" else 0
    return fields | {"data_src": source, "weight": weight(attr, access.latency, whole)}


def _address_only_source(access: Access) -> int:
    """precise_datala_hsw: of a store, it is also known whether it hit the L1."""
    source = c.MEM_NA & ~src.OP_NA | operation(access)
    if access.is_store:
        outcome = src.LVL_HIT if access.level is Level.L1 else src.LVL_MISS
        source = source & ~src.LVL_NA | src.LVL_L1 | outcome
    return source


def _latency_source(access: Access) -> int:
    """load_latency_data and store_latency_data, for an access that hit the TLB."""
    snoop = src.SNOOP_HIT if access.level is Level.RAM else src.SNOOP_NONE
    tlb = src.TLB_HIT | src.TLB_L1 | src.TLB_L2
    return operation(access) | hit_at(access.level) | snoop | tlb | src.BLK_NA


def _marked_source(access: Access) -> int:
    """isa207_get_mem_data_src, before POWER10."""
    level = src.LVL_HIT | src.LVL_LOC_RAM if access.level is Level.RAM else hit_at(access.level)
    return operation(access) | level | src.SNOOP_HIT

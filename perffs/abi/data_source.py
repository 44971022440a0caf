"""union perf_mem_data_src and union perf_sample_weight.

Both are declared so that, read as one 64-bit number, they are the same in either byte order.
Each constant here is already shifted into place.
"""

OP_NA, OP_LOAD, OP_STORE = 1, 2, 4

LVL_NA, LVL_HIT, LVL_MISS, LVL_L1 = (bit << 5 for bit in (0x1, 0x2, 0x4, 0x8))
LVL_L2, LVL_L3, LVL_LOC_RAM = (bit << 5 for bit in (0x20, 0x40, 0x80))

SNOOP_NA, SNOOP_NONE, SNOOP_HIT = (bit << 19 for bit in (0x1, 0x2, 0x4))
LOCK_NA = 1 << 24
TLB_HIT, TLB_L1, TLB_L2 = (bit << 26 for bit in (0x2, 0x8, 0x10))
LVLNUM_L1, LVLNUM_L2, LVLNUM_L3, LVLNUM_RAM, LVLNUM_NA = (n << 33 for n in (1, 2, 3, 0xD, 0xF))
BLK_NA = 1 << 40


def weight_struct(var1_dw: int, var2_w: int = 0, var3_w: int = 0) -> int:
    return var1_dw | var2_w << 32 | var3_w << 48


def split_weight(weight: int) -> tuple[int, int, int]:
    return weight & 0xFFFFFFFF, weight >> 32 & 0xFFFF, weight >> 48

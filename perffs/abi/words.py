"""A register's value: as the C type that a system call takes it for, or as a set of bits."""


def as_int(word: int) -> int:
    """The upper half is ignored."""
    word &= 0xFFFFFFFF
    return word - 2**32 if word >= 2**31 else word


def as_long(word: int) -> int:
    return word - 2**64 if word >= 2**63 else word


def set_bits(mask: int) -> list[int]:
    """for_each_set_bit: their numbers, from the lowest up."""
    return [number for number in range(mask.bit_length()) if mask >> number & 1]

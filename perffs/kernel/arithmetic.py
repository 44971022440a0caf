"""Whole-number helpers. The kernel uses no floating point, so that every run repeats."""

NEVER = 1 << 200  # later than any time, and more than any count


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def next_multiple(value: int, step: int) -> int:
    """The first multiple of `step` that is greater than `value`."""
    return value - value % step + step

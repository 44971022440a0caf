"""A simulated Linux perf_event core."""

__version__ = "0.1.0"

"""Where events live, and which of them hold the counters."""

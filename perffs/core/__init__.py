"""perf_event: events, contexts, the scheduler, the ring and sideband. It names no PMU."""

"""When an event overflows, and what its samples say."""

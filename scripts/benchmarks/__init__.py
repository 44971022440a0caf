"""Each module has `measure()`, which yields figures. scripts/bench runs them."""

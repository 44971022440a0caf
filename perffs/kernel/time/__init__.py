"""Moving CPUs through time. Only this package knows that a CPU can lag behind the clock."""

"""What there is to measure: time, CPUs, tasks, address spaces and workloads."""

"""What scripts/bench runs. The measurements are in parts/, whose head says how to add one."""

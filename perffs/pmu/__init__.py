"""PMU drivers. A [[pmu]] table names one, and `registry` makes it.

What they share:  base; counters and assignment (events compete for counters); core (a core PMU);
                  device (a PMU outside the cores); masks (`cpus` and `cpumask`).
By architecture:  x86/, arm, power/ and s390/.
On any machine:   software, uncore, counting (a PMU that has no other driver) and host (the PMUs
                  of --host-events).
recorders/:       branch stacks, memory samples, hardware traces and tracepoints.

A driver keeps its state for an event in `event.hw`, and names that state's type: `Event[Need]`.
"""

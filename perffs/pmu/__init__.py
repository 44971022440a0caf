"""PMU drivers. A [[pmu]] table names one, and `registry` makes it.

What they share:  base; counters and assignment (events compete for counters); core (a core PMU);
                  device (a PMU outside the cores); masks (`cpus` and `cpumask`).
Core PMUs:        x86, intel, arm, power, software.
Others:           uncore, msr, rapl, nest (POWER), cpum_cf and cpum_sf (s390), counting (any other).

A driver keeps its state for an event in `event.hw`, and names that state's type: `Event[Need]`.
"""

"""PMU drivers. A [[pmu]] table names one, and `registry` makes it.

What they share:  base; counters (events compete for counters); device (a PMU outside the cores);
                  masks (`cpus` and `cpumask`).
Core PMUs:        cpu (x86), arm, software.
Others:           uncore, rapl, nest (POWER), cpum_cf and cpum_sf (s390), counting (any other).

A driver keeps its state for an event in `event.hw`, and names that state's type: `Event[Need]`.
"""

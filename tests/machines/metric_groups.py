"""Runs perf's metric groups under `perffs run --step`: `python metric_groups.py PERF SECONDS`.

A group runs if perf succeeds and every event of it counts. It is absurd if one of its
percentages is outside 0 to 100. Exits 1 unless 95% run and none is absurd.
"""

import csv
import subprocess
import sys

PERF, STEP_SECONDS = sys.argv[1:]


def trouble_with(group, *workload):
    """Why it does not run, and its absurd metrics."""
    command = [PERF, "stat", "-a", "-x", "\t", "-M", group, *workload]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    lines = done.stderr.strip().splitlines()
    uncounted = [line for line in lines if line.startswith("<not")]
    if done.returncode or uncounted:
        return (uncounted or lines)[0], []
    metrics = [row[-2:] for row in csv.reader(lines, delimiter="\t") if len(row) > 2]
    shares = [(name, float(value)) for value, name in metrics if name.startswith("%") and value]
    return None, [f"{name} = {value}" for name, value in shares if not 0 <= value <= 100]


listed = subprocess.check_output([PERF, "list", "--raw-dump", "metricgroup"], text=True)
groups = sorted(set(listed.split()))
failed = absurd = 0
for group in groups:
    failure, metrics = trouble_with(group, "true")
    if metrics:
        # Some divide by duration_time, which perf takes from the host's clock. Make the two agree.
        failure, metrics = trouble_with(group, "sleep", STEP_SECONDS)
    failed += bool(failure)
    absurd += bool(metrics)
    if failure or metrics:
        print(f"{group}: {failure or ', '.join(metrics)}", flush=True)
print(f"{len(groups) - failed} of {len(groups)} metric groups run; {absurd} have an absurd share")
sys.exit(bool(absurd or failed > 0.05 * len(groups)))

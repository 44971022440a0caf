import json

from tests.support.commands import perffs

# Each client, the condition that shows its bug, and that row's status and findings.
PLANTED = [
    ("no_scaling", "multiplexed", 0, {("unscaled", "error")}),
    ("oversized_group", "watchdog", 0, {("never-ran", "error")}),
    ("one_core_type", "hybrid", 0, {("one-core-type", "note")}),
    ("ignored_losses", "lost-records", 0, {("lost", "note")}),
    ("offline_cpu", "offline-cpu", "SIGSEGV", set()),
    ("no_pmu", "no-pmu", "SIGABRT", set()),
]


def sweep(*arguments, **options):
    """Its exit status, and its rows by condition."""
    done = perffs("sweep", "--json", *arguments, check=False, **options)
    assert done.stderr == ""
    return done.returncode, {row["condition"]: row for row in json.loads(done.stdout)}


def findings(row):
    return {(finding["kind"], finding["level"]) for finding in row["findings"]}

"""Files of format 1, as the first release wrote or read them, open whole and give its numbers.

Beside each file, NAME.json holds what the release gave for it. Only the public API is used, so
these tests also pass on the release. docs/compatibility.md says when they may change.
"""

import errno
import json
import tomllib
from pathlib import Path

import pytest

import perffs
from tests.support.commands import perffs as run_perffs

FORMAT_1 = Path(__file__).with_name("format1")
MACHINES = sorted((FORMAT_1 / "machines").glob("*.toml"))
DEVICES = "sys/bus/event_source/devices"


def released_results(path):
    return json.loads(path.with_suffix(".json").read_text())


def pmu_tables(path):
    """Each PMU's directory name, with its [[pmu]] table."""
    for table in tomllib.loads(path.read_text()).get("pmu", []):
        if "instances" in table:
            yield from ((f"{table['name']}_{n}", table) for n in range(table["instances"]))
        else:
            yield table["name"], table


def counts_after_100ms(box, requests):
    """The count of each request to `open`, or the name of the errno that refuses it."""
    results, events = {}, {}
    for request in requests:
        event, cpu = request.split(" cpu=")
        try:
            events[request] = box.open(event, cpu=cpu)
        except OSError as refusal:
            results[request] = errno.errorcode[refusal.errno]
    box.advance("100ms")
    return results | {request: event.read_text("count") for request, event in events.items()}


@pytest.mark.parametrize("path", MACHINES, ids=lambda path: path.stem)
def test_a_machine_file_gives_its_files_and_the_released_counts(path):
    released = released_results(path)

    with perffs.boot(path, scenario="demo", mount=False) as box:
        for pmu, table in pmu_tables(path):
            for folder in ("format", "events", "caps"):
                for name, text in table.get(folder, {}).items():
                    shown = box.read_text(f"{DEVICES}/{pmu}/{folder}/{name}")
                    assert shown.removesuffix("\n") == text, f"{pmu}/{folder}/{name}"
        assert {file: box.read_text(file) for file in released["files"]} == released["files"]
        assert counts_after_100ms(box, released["counts"]) == released["counts"]


def test_the_built_in_machines_keep_their_names():
    listed = run_perffs("machines", "--json").stdout

    assert {path.stem for path in MACHINES} - {"captured"} <= {
        m["name"] for m in json.loads(listed)
    }


@pytest.mark.parametrize("name", ["scenario-utf16.toml", "scenario-bom.toml"])
def test_a_scenario_saved_on_windows_gives_the_released_tasks_and_counts(name):
    released = released_results(FORMAT_1 / "scenario")

    with perffs.boot(scenario=FORMAT_1 / name, mount=False) as box:
        box.advance("20ms")

        assert {file: box.read_text(file) for file in released} == released
        assert box.refusals() == []


def test_a_journal_replays_to_the_released_counts_and_bytes():
    journal = FORMAT_1 / "journal.toml"
    released = released_results(journal)

    # The options and the end are those of the journal's header.
    with perffs.boot(scenario=journal, rates={"cycles": 1e9}, seed=7, mount=False) as box:
        box.advance("40ms")

        assert {file: box.read_text(file) for file in released["text"]} == released["text"]
        assert {file: box.read_bytes(file).hex() for file in released["hex"]} == released["hex"]
        assert box.refusals() == []

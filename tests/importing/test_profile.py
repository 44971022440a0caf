"""perffs import FILE, with files that real perf wrote."""

import re

import pytest
import tomli

from perffs.config.importing import perf_data, profile
from perffs.config.importing.perf_data import PerfData
from perffs.errors import StartError
from tests.support.commands import REPO, perffs, require, run

SAMPLING = "sample_period=200000 sample_type=ip,tid,time,period,callchain pages=1024"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two processes, of which one works three times as long. One has a name with a space."""
    require("perf", "cc")
    folder = tmp_path_factory.mktemp("recorded")
    source = REPO / "tests/run/clients/split.c"
    run("cc", "-O0", source, "-o", folder / "my split")
    run("cc", "-O0", "-Dheavy=big", "-Dlight=small", source, "-o", folder / "other")
    record = ("perf", "record", "-q", "-N", "--no-bpf-event", "-g", "-e", "cpu-clock:u")
    run(*record, "-o", "perf.data", "sh", "-c", "'./my split' 300; ./other 100", cwd=folder)
    return folder / "perf.data"


def periods(data, *options):
    """Each symbol's sum of periods."""
    common = ("--stdio", "--no-children", "-g", "none", "-F", "period,sym", "-t", "|")
    text = run("perf", "report", "-i", data, *common, *options).stdout
    rows = re.findall(r"^ *(\d+) *\|\[.\] (.*?) *$", text, re.M)
    return [(symbol, int(period)) for period, symbol in rows]


def top_functions(rows, names=("heavy", "light", "big", "small")):
    total = sum(period for _, period in rows)
    return {name: 100 * sum(p for s, p in rows if s == name) / total for name in names}


def test_a_profile_recorded_again_has_the_same_top_functions(recorded, mount, tmp_path):
    (tmp_path / "profile.toml").write_text(perffs("import", recorded).stdout)
    tree = mount("--scenario", tmp_path / "profile.toml")
    events = [tree.open(f"cycles pid={tid} {SAMPLING}") for tid in tree.listdir("tasks")]

    tree.advance("480ms")

    again = [
        row
        for event in events
        if event.records("SAMPLE")
        for row in periods(tree.path / event.path / "perf.data", "--symfs", tree.path / "symfs")
    ]
    original = top_functions(periods(recorded))
    assert original["heavy"] > original["big"] > 5
    assert top_functions(again) == pytest.approx(original, abs=2)


def test_tasks_keep_their_names_parents_mappings_and_callers(recorded):
    scenario = tomli.loads(profile.scenario_of(PerfData(recorded)))

    split, other = (
        next(t for t in scenario["task"] if t["comm"] == c) for c in ("my split", "other")
    )
    assert split["ppid"] in (other["ppid"], other["pid"])  # the shell may exec its last command
    assert split["maps"][0].split(None, 5)[1::4] == ["r-xp", str(recorded.with_name("my split"))]
    assert split["stacks"][0].rpartition(" ")[0].endswith("main;heavy")


def test_samples_without_times_or_callchains_are_enough(recorded, boot, tmp_path):
    record = ("perf", "record", "-q", "-N", "--no-bpf-event", "--per-thread", "--no-timestamp")
    event = ("-e", "cpu-clock:u", "-c", "500000")
    run(*record, *event, "-o", tmp_path / "perf.data", recorded.with_name("other"), 30)

    box = boot(profile.scenario_of(PerfData(tmp_path / "perf.data")))

    (tid,) = box.listdir("tasks")
    assert box.text(f"tasks/{tid}/stacks").startswith("big ")


def test_a_recording_made_through_a_pipe_has_its_machine_and_must_be_whole(recorded, tmp_path):
    path = tmp_path / "piped.data"
    record = 'perf record -q --no-bpf-event -e cpu-clock:u -o - "$0" 30 > "$1"'
    run("sh", "-c", record, recorded.with_name("other"), path)

    piped, usual = (tomli.loads(profile.scenario_of(PerfData(one))) for one in (path, recorded))
    assert (piped["machine"], piped["cpus"]) == (usual["machine"], usual["cpus"])

    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(StartError, match="the file is cut short"):
        PerfData(path)


def test_symfs_names_the_functions_of_a_program_that_is_not_installed(mount, tmp_path):
    tree = mount()
    event = tree.open(f"cycles pid=4242 {SAMPLING}")
    tree.advance("10ms")
    (tmp_path / "perf.data").write_bytes(tree.bytes(f"{event.path}/perf.data"))

    text = perffs("import", "--symfs", tree.path / "symfs", tmp_path / "perf.data").stdout

    (task,) = tomli.loads(text)["task"]
    assert {line.split()[0] for line in task["stacks"]} == {"main;parse", "main;solve;dot"}


def test_lines_with_awkward_names_are_understood():
    text = (
        "my 1/2 app  7/8   1.000000002:    100 cpu_core/cycles/u: \n"
        "\tffffffff81000010 vfs_read ([kernel.kallsyms])\n"
        "\t  401000 std::map<a, b>::at(a const&) const (/opt/my (old)/app (deleted))\n"
        "\n"
    )

    (sample,) = perf_data._parse(text.splitlines(keepends=True))

    assert sample[:6] == ("my 1/2 app", 7, 8, 1_000_000_002, 100, "cpu_core/cycles/u")
    assert [frame.symbol for frame in sample.frames] == [
        "vfs_read",
        "std::map<a, b>::at(a const&) const",
    ]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "the file is empty"),
        (lambda data: b"\x7fELF" + data[4:], "this is not a perf.data file"),
        (lambda data: data[:30], "the file is cut short, inside its header"),
        (lambda data: data[: len(data) // 2], "the file is cut short or damaged: it has"),
        (lambda data: data[:-2000], "the file is cut short"),
        (lambda data: data[:48] + bytes(8) + data[56:], "`perf record` did not finish it"),
        (lambda data: data[:16] + bytes(8) + data[24:], "perf report cannot read it"),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(recorded, tmp_path, damage, message):
    path = tmp_path / "bad.data"
    path.write_bytes(damage(recorded.read_bytes()))

    with pytest.raises(StartError, match=f"^{path}: .*{message}"):
        profile.scenario_of(PerfData(path))


def test_a_missing_file_and_a_missing_perf_are_named(recorded, monkeypatch):
    with pytest.raises(StartError, match=r"none\.data: No such file"):
        PerfData(recorded.with_name("none.data"))

    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(StartError, match="import needs perf"):
        PerfData(recorded)

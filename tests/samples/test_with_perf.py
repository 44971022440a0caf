"""Real perf: reading the mount's perf.data, and recording under perffs run."""

import json
import re

import pytest

from tests.support.commands import PERFFS, require, run

SPIN = ("sh", "-c", "i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done")


@pytest.fixture(autouse=True)
def _perf():
    require("perf")


@pytest.fixture
def read(tmp_path):
    """Give perf a copy of an event's perf.data, and of the symbols that go with it."""

    def copy(box, path):
        if hasattr(box.files.resolve(path).node, "find"):
            (tmp_path / path).mkdir(parents=True, exist_ok=True)
            for name in box.listdir(path):
                copy(box, f"{path}/{name}")
        else:
            (tmp_path / path).write_bytes(box.bytes(path))

    def perf(event, command, *options):
        copy(event.tree, "symfs")
        (tmp_path / "perf.data").write_bytes(event.bytes("perf.data"))
        return run("perf", *command.split(), *options, cwd=tmp_path).stdout

    return perf


@pytest.fixture
def record(tmp_path):
    """`perf record` under perffs run. Returns the report's findings, by kind."""

    def start(flags, *arguments):
        perf = ("perf", "record", "--no-bpf-event", "-N", "-o", "perf.data", *arguments)
        run(*PERFFS, "run", *flags.split(), "--report", "report.json", "--", *perf, cwd=tmp_path)
        findings = json.loads((tmp_path / "report.json").read_text())["findings"]
        return {finding["kind"]: finding["text"] for finding in findings}

    return start


def dump(directory):
    return run("perf", "report", "-D", cwd=directory).stdout


@pytest.mark.parametrize("order", ["little", "big"])
def test_perf_names_the_ends_of_each_call(on, read, order):
    box = on("intel-skylake", cpus=1, byte_order=order)
    fields = "sample_type=ip,tid,branch_stack branch_sample_type=user,any_call"
    event = box.open(f"cycles pid=100 sample_period=1e6 {fields}")
    box.advance("5ms")

    text = read(event, "report -b --symfs symfs --stdio -q -F symbol_from,symbol_to")

    assert set(re.findall(r"\] (\w+) +\[.\] (\w+)", text)) == {("main", "solve"), ("solve", "dot")}


def test_perf_finds_the_callers_in_a_call_stack(on, read):
    box = on("intel-skylake", cpus=1)
    fields = "sample_type=ip,tid,callchain,branch_stack branch_sample_type=user,call_stack"
    event = box.open(f"cycles pid=100 sample_period=1e6 {fields} sample_max_stack=1")
    box.advance("1ms")

    text = read(event, "script --symfs symfs -F ip,sym")

    assert text.split()[1::2] == ["dot", "solve", "main"]


@pytest.mark.parametrize("order", ["little", "big"])
def test_perf_mem_names_the_variable_the_level_and_the_latency(on, read, order):
    accesses = ["load 0x1401040-0x1401048 level=L3 latency=77 name=table"]
    box = on("intel-skylake", cpus=1, byte_order=order, task={"accesses": accesses})
    fields = "sample_type=ip,tid,addr,weight,data_src"
    event = box.open(f"cpu/mem-loads,ldlat=30/pp pid=100 sample_period=1000 {fields}")
    box.advance("10ms")

    text = read(event, "mem report --symfs symfs --stdio -q -s mem,sym,symbol_daddr,local_weight")

    assert re.search(r"L3.* hit +\[.\] dot +\[.\] table +77\b", text), text


@pytest.mark.parametrize("order", ["little", "big"])
@pytest.mark.parametrize(
    ("machine", "pmu", "packet", "decoded"),
    [("intel-skylake", "intel_pt", "0223", "PSBEND"), ("arm-neoverse", "arm_spe_0", "01", "END")],
)
def test_perf_decodes_the_bytes_that_were_written(on, read, order, machine, pmu, packet, decoded):
    box = on(machine, cpus=1, byte_order=order)
    event = box.open(f"{pmu}// pid=100 sample_type=ip,tid,time sample_id_all")
    box.advance("1us")
    event.ctl("trace", packet)

    text = read(event, "report -D")

    assert re.search(rf"00000001: .* {decoded}$", text, re.M), text


def test_perf_walks_a_trace_of_a_real_program(record, tmp_path):
    findings = record("-m intel-skylake --cpus 2", "-e", "intel_pt//u", *SPIN)

    text = dump(tmp_path)
    announced = sum(int(size, 0) for size in re.findall(r"RECORD_AUX offset.* size: (\w+)", text))
    walked = [int(size) for size in re.findall(r"Processor Trace data: size (\d+)", text)]
    assert 0 < announced <= sum(walked) < announced + 8 * len(walked)  # perf pads each to a word
    assert ("PERF_RECORD_ITRACE_START" in text, "Bad packet" in text) == (True, False)
    assert "padding" in findings["invented"]


def test_perf_takes_a_snapshot(record, tmp_path):
    record("-m intel-skylake --cpus 2", "-Se", "-m,4", "-e", "intel_pt//u", *SPIN)

    text = dump(tmp_path)
    assert "flags: 0x2 [O]" in text
    assert "Processor Trace data" in text


@pytest.mark.parametrize(
    ("options", "said"),
    [("-b -e cycles:u", "branch stacks"), ("-d -W -c 100 -e cpu/mem-loads/upp", "no addr")],
)
def test_the_report_says_what_a_real_task_on_rates_lacks(record, options, said):
    findings = record("-m intel-skylake --cpus 2", *options.split(), *SPIN)

    assert said in findings["invented"]


@pytest.mark.parametrize("order", ["little", "big"])
def test_perf_sched_reads_a_ring_of_tracepoints(on, read, order):
    box = on("generic", tracepoints=True, byte_order=order)
    fields = "cpu=0 sample_period=1 sample_type=identifier,tid,time,cpu,period,raw sample_id_all"
    event = box.open(f"sched:sched_switch {fields}")
    for name in ("stat_runtime", "wakeup", "wakeup_new"):
        box.open(f"sched:sched_{name} {fields} output={event}")
    box.advance("1ms")
    box.spawn(101, cpu=0, comm="other")
    box.advance("39ms")

    text = read(event, "sched latency")

    assert latencies(text) == {"app:100": (20, 4), "other:101": (20, 4)}


def latencies(text):
    """Each task's runtime and longest wait, in ms."""
    rows = re.findall(r"^ +(\S+:\d+) +\| +([\d.]+) ms \|.*?max: +([\d.]+) ms", text, re.M)
    return {task: (float(runtime), float(wait)) for task, runtime, wait in rows}


def test_perf_sched_records_a_scenarios_switches(tmp_path):
    scenario = tmp_path / "two.toml"
    task = '[[task]]\npid = {}\ncomm = "{}"\ncpu = 1\n'
    scenario.write_text(task.format(100, "ping") + task.format(101, "pong"))
    flags = ("--tracepoints", "--uid", 0, "--cpus", 2, "--scenario", scenario)
    perf = ("perf", "sched", "record", "--no-bpf-event", "-No", "perf.data", "-m64", "sleep", 0.1)

    run(*PERFFS, "run", *flags, "--", *perf, cwd=tmp_path)

    found = latencies(run("perf", "sched", "latency", cwd=tmp_path).stdout)
    assert {task[-3:]: wait for task, (_, wait) in found.items()} == {"100": 4, "101": 4}

"""PAPI, a Go exporter, a static program and debuggers."""

import re
import shutil
import socket
import time
import urllib.request

import pytest

from tests.run.reports import values
from tests.support.commands import require

EXACT = ("--step", "1s", "--rate", "cycles=1e9")


def papi_cycles(user, *machine):
    require("papi_command_line")
    printed = user.run(*machine, *EXACT, "papi_command_line", "PAPI_TOT_CYC").stdout
    return re.findall(r"PAPI_TOT_CYC :\s+(\d+)", printed)


def test_papi_counts_one_step(anyone):
    assert papi_cycles(anyone) == ["1000000000"]


@pytest.mark.parametrize("machine", ["intel-skylake", "intel-hybrid", "amd-zen4"])
def test_papi_knows_the_x86_machines(me, machine):
    assert papi_cycles(me, "--machine", machine) == ["1000000000"]


def test_perfs_own_tests_of_the_kernel_pass(me):
    require("perf")
    names = ("PERF_RECORD_", "Number of exit events", "Software clock", "Use a dummy software")

    verdicts = [line.split()[-1] for line in me.run("perf", "test", *names).stderr.splitlines()]

    assert verdicts == ["Ok"] * 4


def scrape(port, exporter):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while exporter.poll() is None:
        try:
            text = direct.open(f"http://127.0.0.1:{port}/metrics", timeout=30).read().decode()
        except OSError:
            time.sleep(0.05)
            continue
        series = re.findall(r'^node_perf_(\w+)_total{cpu="(\d)"} (\S+)', text, re.M)
        return {(name, int(cpu)): float(value) for name, cpu, value in series}
    raise AssertionError("the exporter ended")


def scrapes_of_node_exporter(user):
    require("prometheus-node-exporter")
    program = shutil.copy(shutil.which("prometheus-node-exporter"), user.home)  # within reach
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = [
        f"--web.listen-address=127.0.0.1:{port}",
        "--log.level=error",
        "--collector.disable-defaults",
        "--collector.perf",
    ]

    with user.start("--uid", 0, *EXACT, program, *flags) as exporter:
        try:
            return scrape(port, exporter), scrape(port, exporter)
        finally:
            exporter.terminate()


def test_each_scrape_of_node_exporter_is_one_step(anyone):
    first, second = scrapes_of_node_exporter(anyone)

    assert [first["page_faults", cpu] for cpu in range(4)] == [1000, 1000, 1000, 0]
    assert [second["page_faults", cpu] for cpu in range(4)] == [2000, 2000, 2000, 0]
    assert 0 < first["cpucycles", 0] < second["cpucycles", 0]


def test_a_static_program_reads_a_real_processs_name_and_mappings(anyone):
    lines = [line.split() for line in anyone.run(anyone.public / "sideband").stdout.splitlines()]

    emitted = [words[1:] for words in lines if words[0] == "mmap"]
    code = [words for words in lines if words[0] == "proc" and "x" in words[2]]
    assert lines[0] == ["comm", "cat"]
    assert emitted == [[words[1], words[6]] for words in code if words[6] != "[vsyscall]"]
    assert len(emitted) >= 3


def test_sideband_can_describe_a_simulated_task(me):
    assert me.run("--uid", 0, me.public / "sideband", 4242).stdout.startswith("comm worker\n")


@pytest.mark.parametrize("order", ["strace outside", "strace inside"])
def test_a_measured_process_can_have_a_tracer_of_its_own(me, order):
    require("perf", "strace")
    strace, stat = ["strace", "-f", "-o", "calls"], ["perf", "stat", "-x,", "-e", "task-clock"]
    both = strace + stat if order == "strace outside" else stat + strace

    done = me.run(*both, me.public / "split", 300)

    assert float(values(done)[0]) > 150
    assert "timer_create" in (me.home / "calls").read_text()

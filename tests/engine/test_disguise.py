"""A program cannot tell that it runs under the engine, and one that cannot run is told why."""

import shutil
import signal
import subprocess

import pytest

from tests.engine.conftest import executed
from tests.support.commands import perffs

LEAVE_IT_OUT = "--executed-in"


@pytest.mark.parametrize(("ending", "status"), [("7", 7), ("crash", -signal.SIGSEGV)])
def test_it_sees_what_it_would_see_natively(program, tmp_path, ending, status):
    script = tmp_path / "a script"
    script.write_text(f"#!{program('mirror.c')} {ending}\n")
    script.chmod(0o755)
    command = ["--", "env", "-i", "LD_PRELOAD=libm.so.6", "TMPDIR=/nowhere", script, "", "--help"]

    native = perffs("run", *command, check=False, cwd=tmp_path)
    counted = executed(*command, check=False, cwd=tmp_path)

    assert (counted.returncode, counted.stderr) == (status, "")
    assert sorted(counted.stdout.splitlines()) == sorted(native.stdout.splitlines())
    assert list(tmp_path.iterdir()) == [script]


def test_its_first_argument_is_its_own(program):
    done = executed("--", "bash", "-c", f"exec -c -a -login {program('mirror.c')} 0")
    assert done.stdout.startswith("argument: -login\nargument: 0\nexecuted as:")


def test_an_exec_can_fail_and_passes_on_what_linux_does(program, tmp_path):
    script = tmp_path / "saved on Windows"
    script.write_bytes(b"#!/bin/sh\r\n")
    script.chmod(0o755)

    assert executed("--", program("execs.c"), script).stdout.splitlines() == [
        "No such file or directory",
        "Argument list too long",
        "handled",
        "blocked 1, pending 1, ignored 1",
        f"stack {3 << 20}, files 900, LD_LIBRARY_PATH=:mine:",
    ]


@pytest.mark.slow_engine
def test_its_stack_is_as_large_as_its_limit(program):
    script = 'ulimit -s 65536; "$0" stack 50000000 && ! "$0" stack 80000000'
    executed("--", "sh", "-c", script, program("work.c"))


@pytest.mark.parametrize(
    ("case", "name"), [("avx512", "AVX-512"), ("int80", "a 32-bit system call")]
)
def test_an_instruction_that_cannot_be_run_is_named(program, case, name):
    done = executed("--", program("work.c"), case, "1", check=False)
    assert done.returncode == -signal.SIGILL
    assert f"cannot run {name}" in done.stderr and LEAVE_IT_OUT in done.stderr


def test_when_valgrind_gives_up_the_user_hears_why(program):
    done = executed("--", program("work.c"), "clone", "1", check=False)
    assert done.returncode == 126
    assert "Unsupported clone() flags" in done.stderr and LEAVE_IT_OUT in done.stderr


@pytest.mark.slow_engine
def test_a_sanitizer_is_named(program):
    done = executed("--", program("work.c", "-fsanitize=address"), "split", "1", check=False)
    assert "its sanitizer needs" in done.stderr and LEAVE_IT_OUT in done.stderr


def test_a_setuid_program_is_refused_unless_left_out(program, tmp_path):
    path = shutil.copy(program("million.S"), tmp_path / "privileged")
    path.chmod(0o4755)

    done = executed("--", path, check=False)
    assert done.returncode == 126
    assert f"cannot run {path}: it is setuid" in done.stderr and LEAVE_IT_OUT in done.stderr

    done = executed(LEAVE_IT_OUT, "something-else", "--", path)
    assert "something-else matched no program" in done.stderr


def test_a_32_bit_program_is_refused(engine, tmp_path):
    path = tmp_path / "old"
    source = ".globl _start\n_start: mov $1, %eax; xor %ebx, %ebx; int $0x80\n"
    command = ["gcc", "-m32", "-nostdlib", "-static", "-x", "assembler", "-", "-o", path]
    subprocess.run(command, input=source, text=True, check=True)

    done = executed("--", path, check=False)

    assert done.returncode == 126
    assert "it is a 32-bit program" in done.stderr and LEAVE_IT_OUT in done.stderr


def test_a_program_too_large_to_load_is_named(engine, tmp_path):
    path = tmp_path / "large"
    source = "char data[1600L << 20]; int main(void) { return data[5]; }"
    subprocess.run(["gcc", "-xc", "-", "-o", path], input=source, text=True, check=True)

    done = executed("--", path, check=False)

    assert done.returncode == 126
    assert "very large text, data or bss" in done.stderr and LEAVE_IT_OUT in done.stderr


def test_the_patterns_need_the_option():
    done = perffs("run", LEAVE_IT_OUT, "app", "--", "true", check=False)
    assert done.returncode != 0 and "--counts executed" in done.stderr

"""A program's own mapping of an AUX area."""

import signal

import pytest

TRACING = """
        pt = int(Path("/sys/bus/event_source/devices/intel_pt/type").read_text())
        fd = event(type=pt, config=0, bits=DISABLED | EXCLUDE_KERNEL)
        ring = mmap.mmap(fd, 2 * PAGE)
        struct.pack_into("QQ", ring, 1072, 2 * PAGE, 4 * PAGE)
        aux = (ctypes.c_ubyte * (4 * PAGE)).from_address(map_pages(fd, 4, offset=2))
        def head(): return struct.unpack_from("Q", ring, 1056)[0]
"""
FLAGS = ("--machine", "intel-skylake", "--cpus", 1, "--step", "1ms")


@pytest.mark.parametrize("without", [None, "ptrace"])
def test_the_head_moves_and_the_area_goes_with_its_mapping(me, without):
    source = """
        ioctl(fd, IOC_ENABLE)
        ioctl(fd, IOC_DISABLE)
        print(head(), any(aux))
        struct.pack_into("QQ", ring, 1072, 2 * PAGE, 8 * PAGE)
        print(attempt(map_pages, fd, 8, offset=2))
        libc("munmap", ctypes.addressof(aux), 4 * PAGE)
        print(attempt(map_pages, fd, 8, offset=2))
    """

    assert me.script(TRACING + source, *FLAGS, without=without) == [
        "1000 False",
        "EINVAL",
        "ok",
    ]


def test_a_program_sees_the_bytes_written_through_the_tree_and_cannot_write(me):
    source = """
        import subprocess
        subprocess.run(["perffs", "ctl", f"events/@{os.getpid()}.1/ctl/trace", "0282"], check=True)
        print(bytes(aux[:head()]).hex(), flush=True)
        aux[0] = 1
    """
    program = "from probe import *\nif True:" + TRACING + source

    done = me.run(*FLAGS, "--", me.perffs[0], "-c", program, check=False)

    assert done.stdout == "0282\n"
    assert done.returncode in (-signal.SIGBUS, 128 + signal.SIGBUS)

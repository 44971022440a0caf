"""What a program sees in /sys and /proc, and of its CPUs."""

import os

import pytest


def shell(user, script, *flags, **options):
    return user.run(*flags, "--", "sh", "-ec", script, **options).stdout.splitlines()


def test_the_pmus_are_the_machines_alone(anyone):
    script = "ls /sys/bus/event_source/devices; cat /sys/devices/cpu/type; ls /sys/devices"

    lines = shell(anyone, script)

    assert lines[:4] == ["cpu", "nest_mem", "software", "4"]
    assert not {"msr", "tracepoint", "breakpoint", "uprobe"} & set(lines)


def test_other_devices_stay(anyone):
    script = "ls /sys/class/net/lo/ /sys/devices/system/clocksource /sys/bus/platform"

    assert shell(anyone, script) == anyone.native("sh", "-c", script).stdout.splitlines()


def test_every_list_of_cpus_is_the_machines(anyone):
    script = """
        cat /sys/devices/system/cpu/online /sys/devices/system/node/node0/cpulist
        grep -c ^processor /proc/cpuinfo; nproc; getconf _NPROCESSORS_ONLN
    """

    assert shell(anyone, script, "--cpus", 70) == ["0-69", "0-69", "70", "70", "70"]


def test_affinity_is_in_simulated_cpus_and_is_inherited(me):
    script = "taskset -c 5,6 sh -c 'nproc; true'; taskset -c 8 true || echo refused"

    assert shell(me, script, "--cpus", 8) == ["2", "refused"]


def test_a_program_cannot_write_a_sysctl(me):
    script = (
        "! echo 1 > /proc/sys/kernel/nmi_watchdog; ! echo 0 > /sys/devices/system/cpu/cpu1/online"
    )

    assert me.run("sh", "-ec", script).stderr.count("Read-only file system") == 2


def test_writes_through_the_mount_show_at_once(me, fuse):
    script = """
        echo 0 > $PERFFS/sys/devices/system/cpu/cpu2/online
        echo 3 > $PERFFS/proc/sys/kernel/perf_event_paranoid
        cat /sys/devices/system/cpu/online /proc/sys/kernel/perf_event_paranoid
        ls /sys/devices/system/cpu/cpu2; grep -c ^processor /proc/cpuinfo
    """

    assert shell(me, script, "--mount", "tree") == ["0-1,3", "3", "node0", "online", "3"]


def test_a_timed_write_shows_when_its_time_comes(me):
    step = 'time = "10ms"\nwrite = "proc/sys/kernel/nmi_watchdog"\nvalue = "1"'
    (me.home / "late.toml").write_text(f"[[at]]\n{step}\n")
    source = """
        watchdog = Path("/proc/sys/kernel/nmi_watchdog")
        print(watchdog.read_text(), end="")
        count(event())
        print(watchdog.read_text(), end="")
    """

    assert me.script(source, "--scenario", "late.toml", "--step", "1s") == ["0", "1"]


@pytest.mark.parametrize(
    "pmu",
    [
        'name = "../../../escaped"',
        'name = "odd"\nfiles = { "../../../../escaped" = "x" }',
        'name = "odd"\nevents = { "../../../../../escaped" = "event=1" }',
    ],
)
def test_a_name_cannot_lead_out_of_the_private_sys(me, pmu):
    text = f'format = 1\nextends = "generic"\n[[pmu]]\ndriver = "uncore"\ntype = 40\n{pmu}\n'
    (me.home / "odd.toml").write_text(text)

    done = me.run("--machine", "odd.toml", "true", without="namespaces", check=False)

    assert done.returncode == 1 and "escaped" in done.stderr
    assert not os.path.exists("/dev/shm/escaped")

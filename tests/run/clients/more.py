"""More cases in the manner of probe.py. The tests run them on Linux too, and compare."""

import ctypes
import fcntl
import hashlib
import mmap
import os
import resource
import select
import signal
import struct
import subprocess
import sys
import threading
import time

import probe as p
from probe import MS, PAGE, Child, Ring, attempt, case, count, event, ioctl, rename, show, tracker

p.CASES.clear()
UNMAPPED = 8
F_SETOWN_EX = 15
IOC_SET_FILTER, IOC_MODIFY_ATTRIBUTES = 0x40082406, 0x4008240B
FLAG_FD_NO_GROUP, FLAG_FD_OUTPUT, FLAG_PID_CGROUP = 1, 2, 4
MMAP_DATA, COMM_EXEC, REMOVE_ON_EXEC = 1 << 17, 1 << 24, 1 << 36


def in_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def unmap(ring):
    p.libc("munmap", ring.address, PAGE + ring.size)


def eager_tracker():
    fd = tracker(p.COMM | p.WATERMARK, wakeup=1)
    return fd, Ring(fd)


# Bad pointers and scribbles


@case
def bad_pointers():
    fd, read_only = event(period=MS, bits=p.DISABLED), p.map_file(mmap.PROT_READ)[0]
    return show(
        attr=attempt(p.libc, "syscall", p.SYS_PERF_EVENT_OPEN, UNMAPPED, 0, -1, -1, 0),
        top=attempt(p.libc, "syscall", p.SYS_PERF_EVENT_OPEN, -2, 0, -1, -1, 0),
        read=attempt(p.libc, "read", fd, UNMAPPED, 8),
        read_only=attempt(p.libc, "read", fd, read_only, 8),
        readv=attempt(p.libc, "readv", fd, UNMAPPED, 1),
        id=attempt(ioctl, fd, p.IOC_ID, read_only),
        period=attempt(ioctl, fd, p.IOC_PERIOD, UNMAPPED),
        filter=attempt(ioctl, fd, IOC_SET_FILTER, UNMAPPED),
        modify=attempt(ioctl, fd, IOC_MODIFY_ATTRIBUTES, UNMAPPED),
        owner=attempt(p.libc, "fcntl", fd, F_SETOWN_EX, UNMAPPED),
        poll=attempt(p.libc, "poll", UNMAPPED, 1, 0),
        name=attempt(p.libc, "prctl", p.PR_SET_NAME, UNMAPPED, 0, 0, 0),
        mask=attempt(p.libc, "sched_setaffinity", 0, 8, UNMAPPED),
    )


@case
def attr_that_runs_off_its_page():
    start = p.libc("mmap", 0, 2 * PAGE, 3, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0, wide=True)
    p.libc("munmap", start + PAGE, PAGE)
    ctypes.memmove(start + PAGE - 64, p.Attr().buffer, 64)
    return attempt(p.libc, "syscall", p.SYS_PERF_EVENT_OPEN, start + PAGE - 64, 0, -1, -1, 0)


@case
def scribbled_control_page():
    fd = tracker(p.COMM)
    ring, heads = Ring(fd, 1), []
    for filler in (b"\xff", b"\x7f", b"\x00", b"\x01"):
        ctypes.memmove(ring.address, filler * PAGE, PAGE)
        rename("scribble", 3)
        heads.append(ring.word(p.DATA_HEAD))
    return show(heads=heads, value=count(fd))


@case
def tail_ahead_of_head():
    ring = Ring(tracker(p.COMM), 1)
    ctypes.c_uint64.from_address(ring.address + p.DATA_TAIL).value = 40
    rename("ahead", 3)
    return show(head=ring.word(p.DATA_HEAD))


# Descriptors


@case
def readv_and_writev():
    fd, parts = event(), [bytearray(8), bytearray(16), bytearray(8)]
    return show(read=os.readv(fd, parts), write=attempt(os.writev, fd, [b"x"]))


@case
def preadv2_with_and_without_an_offset():
    # In a Python built for an old glibc, os.preadv never makes this call.
    fd, buffer = event(), ctypes.create_string_buffer(8)
    parts = (ctypes.c_long * 2)(ctypes.addressof(buffer), len(buffer))
    call = ("preadv2", fd, ctypes.addressof(parts), 1)
    return show(plain=p.libc(*call, -1, 0), at_0=attempt(p.libc, *call, 0, 0))


@case
def a_process_that_is_not_dumpable():
    p.libc("prctl", 4, 0, 0, 0, 0)
    os.dup2(1, 512)
    fd = event(bits=p.COMM)
    ring = p.Ring(fd)
    p.rename("hidden")
    return show(own_kept=fd != 512, counts=p.advances(fd), records=ring.drain())


@case
def seeking():
    fd = event()
    return show(pread=attempt(os.pread, fd, 8, 0), lseek=attempt(os.lseek, fd, 0, 0))


@case
def status_flags_are_shared_by_duplicates():
    fd = event()
    copy = fcntl.fcntl(fd, fcntl.F_DUPFD, 700)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_NONBLOCK)
    fcntl.fcntl(fd, fcntl.F_SETOWN, os.getpid())
    return show(
        copy=copy,
        blocking=os.get_blocking(copy),
        inheritable=os.get_inheritable(copy),
        owner=fcntl.fcntl(copy, fcntl.F_GETOWN) == os.getpid(),
        bad_signal=attempt(fcntl.fcntl, fd, fcntl.F_SETSIG, 1000),
    )


@case
def close_on_exec_survives_mmap():
    kept, closed = event(), event(flags=p.FLAG_FD_CLOEXEC)
    Ring(kept), Ring(closed)
    return show(inheritable=[os.get_inheritable(kept), os.get_inheritable(closed)])


@case
def ordinary_file_with_a_high_number():
    reader, writer = (fcntl.fcntl(fd, fcntl.F_DUPFD, 600) for fd in os.pipe())
    event()
    os.write(writer, b"plain")
    return show(poll=p.poll(reader), data=os.read(reader, 9), ioctl=attempt(ioctl, reader, 0x2400))


@case
def a_duplicate_with_a_low_number():
    fd, _ = eager_tracker()
    clock = event()
    os.dup2(fd, 50), os.dup2(clock, 51)
    os.close(fd), os.close(clock)
    child = Child(lambda: count(51) and rename("read"))
    names = Ring(tracker(p.COMM, pid=child.pid))
    child.finish()
    rename("wake")
    return show(
        advances=p.advances(51),
        again=p.advances(os.dup(51)),
        poll=[p.poll(50), p.poll(50)],
        write=attempt(os.write, 51, b"x"),
        blocking=os.get_blocking(51),
        in_child=len(names.drain()),
    )


@case
def running_out_of_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (520, 520))
    for _ in range(500):
        os.open(os.devnull, os.O_RDONLY)
    return next(result for _ in range(600) if (result := attempt(event)) != "ok")


@case
def a_closed_number_is_used_again():
    first, _ = event(), event()
    os.close(first)
    return show(same=event() == first)


@case
def closing_a_leader_frees_its_siblings():
    leader = event()
    sibling = event(group=leader, read_format=p.FORMAT_GROUP)
    os.close(leader)
    return show(nr=p.words(sibling)[0])


@case
def open_flags():
    leader = tracker(0, read_format=p.FORMAT_GROUP)
    ring = Ring(leader)
    tracker(p.COMM, group=leader, flags=FLAG_FD_NO_GROUP | FLAG_FD_OUTPUT)
    rename("output")
    return show(
        nr=p.words(leader)[0],
        records=ring.drain(),
        cgroup_without_cpu=attempt(event, flags=FLAG_PID_CGROUP),
        negative_pid=attempt(event, pid=-2),
    )


@case
def other_ioctls():
    fd, text, attr = tracker(0), ctypes.create_string_buffer(b"x"), p.Attr()
    return show(
        filter=attempt(ioctl, fd, IOC_SET_FILTER, ctypes.addressof(text)),
        modify=attempt(ioctl, fd, IOC_MODIFY_ATTRIBUTES, ctypes.addressof(attr.buffer)),
        fionread=attempt(ioctl, fd, 0x541B, ctypes.addressof(attr.buffer)),
    )


# Reading over and over, which perffs answers by a short cut


def read_often(fd):
    for _ in range(100):
        os.read(fd, 8)


@case
def a_loop_of_reads_sees_its_descriptor_change():
    fd = event()
    kept = os.dup(fd)
    reader, writer = os.pipe()
    os.write(writer, b"a pipe")
    read_often(fd)
    os.dup2(reader, fd)
    replaced = os.read(fd, 8)
    os.dup2(kept, fd)
    read_often(fd)
    os.close(fd)
    return show(replaced=replaced, closed=attempt(os.read, fd, 8))


@case
def a_loop_of_reads_minds_its_buffer():
    fd = event()
    read_only = p.libc(
        "mmap", 0, PAGE, mmap.PROT_READ, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0, wide=True
    )
    read_often(fd)
    short = attempt(os.read, fd, 7)
    read_often(fd)
    return show(short=short, read_only=attempt(p.libc, "read", fd, read_only, 8))


@case
def a_loop_of_reads_counts_only_its_own_thread():
    def agrees():
        began, first = time.thread_time_ns(), count(fd)
        for _ in range(500):
            last = count(fd)
        used = time.thread_time_ns() - began
        return 0.75 * used < last - first < 1.25 * used

    def agrees_once():
        return any(agrees() for _ in range(10))  # only task-clock counts what a hypervisor steals

    def work():
        while True:
            hashlib.sha256(bytes(1 << 24))  # which lets go of the GIL

    fd = event()
    alone = agrees_once()
    threading.Thread(target=work, daemon=True).start()
    return show(alone=alone, beside_another=agrees_once())


# Reading and resetting an event that is off, for which perffs does not measure the thread


@case
def time_while_off_is_not_counted():
    fd = event()
    p.spin()
    ioctl(fd, p.IOC_DISABLE)
    stopped_at = count(fd)
    p.spin(200)
    stood_still = count(fd) == stopped_at
    ioctl(fd, p.IOC_RESET)
    after_reset = count(fd)
    ioctl(fd, p.IOC_ENABLE)
    p.spin()
    return show(stood_still=stood_still, after_reset=after_reset, resumed=0 < count(fd) < 150 * MS)


SPIN_FOR_EACH_LINE = """
import sys, time
for line in sys.stdin:
    end = time.thread_time() + 0.005
    while time.thread_time() < end:
        pass
    print(flush=True)
"""


@case
def an_event_that_is_off_shows_a_child_enabled_by_exec():
    def rises():
        before = count(fd)
        child.stdin.write(b"\n")
        child.stdout.readline()
        return count(fd) > before

    fd = event(bits=p.DISABLED | p.INHERIT | p.ENABLE_ON_EXEC)
    command, pipe = [sys.executable, "-c", SPIN_FOR_EACH_LINE], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0) as child:
        return show(each_time=all(rises() for _ in range(10)))


# Mappings


@case
def a_ring_can_be_mapped_again_at_another_size():
    fd = tracker(p.COMM)
    ring = Ring(fd, 1)
    rename("old")
    unmap(ring)
    ring = Ring(fd, 2)
    rename("new")
    return show(names=[record.text(8) for record in ring.drain()])


@case
def a_mapping_keeps_its_event_alive():
    fd = tracker(p.COMM)
    ring = Ring(fd)
    os.close(fd)
    event()
    rename("alive")
    return show(records=ring.drain())


@case
def unmapping_detaches_redirected_events():
    target, source = event(), event()
    ring = Ring(target)
    ioctl(source, p.IOC_SET_OUTPUT, target)
    attached = p.poll(source)
    unmap(ring)
    return show(attached=attached, detached=p.poll(source))


@case
def another_thread_uses_a_descriptor_just_mapped():
    fd, results = event(), []
    Ring(fd)
    in_thread(lambda: results.extend([count(fd) > 0, p.poll(fd)]))
    return show(results=results)


# Waiting


@case
def epoll_reports_a_wakeup_once():
    fd, _ = eager_tracker()
    with select.epoll() as epoll:
        epoll.register(fd, select.EPOLLIN | select.EPOLLET)
        before = epoll.poll(0)
        rename("wake")
        first, second = epoll.poll(0), epoll.poll(0)
        rename("again")
        third = epoll.poll(0)
    return show(before=before, second=second, later=len(first + third) <= 2)


@case
def select_reports_a_wakeup_once():
    fd, _ = eager_tracker()
    rename("wake")
    return show(ready=[len(select.select([fd], [], [], 0)[0]) for _ in range(2)])


@case
def a_sleeping_poll_is_woken_and_consumes_the_wakeup():
    child = Child(lambda: (time.sleep(0.2), rename("wake"), time.sleep(5)))
    fd = tracker(p.COMM | p.WATERMARK, wakeup=1, pid=child.pid)
    Ring(fd)
    os.write(child.gate, b"x")
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    woken, after = [mask for _, mask in poller.poll(4000)], p.poll(fd)
    os.kill(child.pid, signal.SIGKILL)
    return show(woken=woken, after=after, killed=[mask for _, mask in poller.poll(4000)])


@case
def epoll_sees_a_hangup():
    child = Child()
    fd = event(pid=child.pid)
    Ring(fd)
    with select.epoll() as epoll:
        epoll.register(fd, select.EPOLLIN)
        os.write(child.gate, b"x")
        return show(masks=[mask for _, mask in epoll.poll(5)])


# Signals


@case
def a_signal_names_its_descriptor_and_thread():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN])
    fd = event(bits=p.DISABLED, period=MS)
    fcntl.fcntl(fd, F_SETOWN_EX, struct.pack("ii", 0, threading.get_native_id()))
    fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGRTMIN)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
    ioctl(fd, p.IOC_REFRESH, 1)
    p.spin_until(lambda: signal.SIGRTMIN in signal.sigpending())
    info = signal.sigtimedwait([signal.SIGRTMIN], 0)
    # si_status shares its place with si_fd.
    return show(code=info.si_code, fd=info.si_status == fd, stopped=not p.advances(fd))


@case
def a_signal_never_interrupts_a_call():
    fd, buffer = event(), ctypes.create_string_buffer(8)
    signal.signal(signal.SIGUSR1, lambda *_: None)
    me = os.getpid()

    def pester():
        while True:
            os.kill(me, signal.SIGUSR1)
            time.sleep(0.0005)

    child = Child(pester)
    os.write(child.gate, b"x")
    results = {attempt(p.libc, "read", fd, ctypes.addressof(buffer), 8) for _ in range(1000)}
    os.kill(child.pid, signal.SIGKILL)
    return show(results=sorted(results))


@case
def a_measured_process_can_be_stopped():
    child = Child()
    event(pid=child.pid)
    os.kill(child.pid, signal.SIGSTOP)
    stopped = os.waitid(os.P_PID, child.pid, os.WSTOPPED).si_code
    os.kill(child.pid, signal.SIGCONT)
    child.finish()
    return show(stopped=stopped)


# Tasks


@case
def threads_count_only_with_inherit():
    own, inherited = event(), event(bits=p.INHERIT)
    in_thread(lambda: p.spin(40))
    return show(own=count(own) > 30 * MS, inherited=count(inherited) > 30 * MS)


@case
def sleeping_counts_nothing():
    fd = event()
    time.sleep(0.1)
    return show(idle=count(fd) < 50 * MS)


@case
def prctl_reaches_only_the_threads_own_events():
    fd = event()
    in_thread(lambda: p.libc("prctl", p.PR_TASK_PERF_EVENTS_DISABLE, 0, 0, 0, 0))
    return show(advances=p.advances(fd))


@case
def exec_is_announced_in_order():
    child = Child(p.exec_shell)
    ring = Ring(tracker(p.COMM | COMM_EXEC | p.MMAP | p.TASK, pid=child.pid))
    child.finish()
    first, *mappings, last = ring.drain()
    names = sorted(os.path.basename(record.text(32)) for record in mappings)
    return show(first=first, name=first.text(8), mappings=names, last=last)


@case
def a_thread_that_execs_keeps_its_events():
    def work():
        thread = threading.Thread(target=p.exec_shell)
        thread.start()
        time.sleep(5)

    child = Child(work)
    fd = event(pid=child.pid, bits=p.DISABLED | p.ENABLE_ON_EXEC | p.INHERIT)
    child.finish()
    return show(counted=count(fd) > 0)


@case
def remove_on_exec_hangs_up():
    child = Child(lambda: os.execv("/bin/sleep", ["sleep", "5"]))
    fd = event(pid=child.pid, bits=REMOVE_ON_EXEC)
    Ring(fd)
    os.write(child.gate, b"x")
    result = len(select.select([fd], [], [], 4)[0]), p.poll(fd)
    os.kill(child.pid, signal.SIGKILL)
    return show(result=result)


@case
def a_zombie_cannot_be_measured():
    return attempt(event, pid=Child().finish(reap=False))


@case
def data_mappings_need_mmap_data():
    fd = tracker(MMAP_DATA)
    ring = Ring(fd)
    p.map_file(mmap.PROT_READ)
    p.poll(fd)
    return show(records=[record for record in ring.drain() if "probe" in record.text(32)])


@case
def an_event_on_one_cpu_counts_only_there():
    os.sched_setaffinity(0, {0})
    here, there = event(cpu=0), event(cpu=1)
    before = [p.advances(here), p.advances(there)]
    os.sched_setaffinity(0, {1})
    return show(before=before, after=[p.advances(here), p.advances(there)])


@case
def samples_follow_cpu_time():
    fd = event(bits=p.DISABLED, period=MS, sample_type=p.SAMPLE_TIME)
    ring = Ring(fd)
    ioctl(fd, p.IOC_ENABLE)
    p.spin(60)
    ioctl(fd, p.IOC_DISABLE)
    times = [record.unpack("Q")[0] for record in ring.drain()]
    return show(enough=30 < len(times) <= count(fd) // MS + 1, ordered=times == sorted(times))


if __name__ == "__main__":
    p.main()

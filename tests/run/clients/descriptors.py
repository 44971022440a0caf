"""Cases in the manner of probe.py, on events as descriptors. The tests compare them with Linux."""

import contextlib
import ctypes
import fcntl
import os
import resource
import select
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time

import probe as p
from more import FLAG_PID_CGROUP, eager_tracker, in_thread, unmap
from probe import MS, PAGE, Child, Ring, attempt, case, event, rename, show

p.CASES.clear()

SYS_PIDFD_OPEN, SYS_PIDFD_GETFD = 434, 438
F_SETPIPE_SZ = 1031
NO_PID = 1 << 23  # above PID_MAX_LIMIT


def case_on_x86(function):
    """On aarch64 these calls do end early. docs/containers.md says why."""
    return case(function) if os.uname().machine == "x86_64" else function


def limit_to(most):
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def until_refused(open_one):
    fds = []
    with contextlib.suppress(OSError):
        while True:
            fds.append(open_one())
    return fds


def with_a_second_thread():
    threading.Thread(target=threading.Event().wait, daemon=True).start()


def ending_of(work):
    if not (pid := os.fork()):
        work()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def wakes(epoll):
    rename("wake")
    return [bool(epoll.poll(5)), bool(epoll.poll(0))]


# Numbers


@case
def events_fill_the_limit():
    limit_to(540)
    for _ in range(480):  # a low event costs several round trips, and a few are enough
        os.open(os.devnull, os.O_RDONLY)
    fds = until_refused(event)
    return show(events=len(fds), first=p.advances(fds[0]), last=p.advances(fds[-1]))


@case
def events_fill_a_lowered_limit_with_threads():
    with_a_second_thread()
    limit_to(40)
    fds, read = until_refused(event), []
    in_thread(lambda: read.extend(len(os.read(fd, 8)) for fd in fds))
    return show(events=len(fds), read=sum(read), ring=attempt(Ring, fds[-1]))


@case
def a_full_table_is_found_after_the_attr_and_before_the_target():
    def refusals():
        return {
            "flags": attempt(event, flags=1 << 20),
            "period": attempt(event, period=1 << 63),
            "cgroup": attempt(event, pid=-1, cpu=0, flags=FLAG_PID_CGROUP),
            "group": attempt(event, group=999),
            "pid": attempt(event, pid=NO_PID),
            "cpu": attempt(event, cpu=1 << 20),
            "config": attempt(event, config=1 << 20),
        }

    os.dup2(0, 100)  # which takes no room below the limit
    limit_to(64)
    files = until_refused(lambda: os.open(os.devnull, os.O_RDONLY))
    full = refusals()
    os.close(files[0])
    return show(full=full, one_free=refusals())


@case
def a_full_table_is_found_before_a_path():
    link = f"/proc/self/fd/{event()}"
    pmus = "/sys/bus/event_source/devices"
    limit_to(64)
    until_refused(lambda: os.open(os.devnull, os.O_RDONLY))
    return show(
        event=attempt(os.open, link, os.O_RDONLY),
        missing=attempt(os.open, f"{pmus}/missing/type", os.O_RDONLY),
        read_only=attempt(os.open, f"{pmus}/software/type", os.O_WRONLY),
        bad_flags=attempt(os.open, "/proc/self", os.O_TMPFILE | os.O_RDONLY),
    )


@case
def a_low_event_takes_every_call():
    limit_to(64)
    fd, ring = eager_tracker()
    copy = os.dup(fd)
    os.close(fd)
    rename("wake")
    return show(
        selected=[bool(select.select([copy], [], [], 0)[0]) for _ in range(2)],
        records=ring.drain(),
        again=Ring(copy).word(p.DATA_HEAD) == ring.word(p.DATA_HEAD),
        write=attempt(os.write, copy, b"x"),
        flags=fcntl.fcntl(copy, fcntl.F_GETFL) & os.O_ACCMODE,
    )


@case
def a_low_event_survives_exec():
    os.dup2(event(), 7)
    reader = [sys.executable, "-S", "-c", "import os; print(len(os.read(7, 8)))"]
    return subprocess.run(reader, pass_fds=[7], capture_output=True, text=True).stdout.strip()


@case
def an_event_never_replaces_another_threads_file():
    for _ in range(510):
        os.open(os.devnull, os.O_RDONLY)
    files = []

    def open_files():
        for _ in range(200):
            files.append(os.open(os.devnull, os.O_WRONLY))
            time.sleep(0.00003)

    opener = threading.Thread(target=open_files)
    opener.start()
    events = [event() for _ in range(100)]
    opener.join()
    return show(shared=set(files) & set(events), writes={attempt(os.write, f, b"x") for f in files})


@case
def duplicates_keep_their_flags_with_threads():
    with_a_second_thread()
    fd = event(flags=p.FLAG_FD_CLOEXEC)
    copies = [fd, event(), p.libc("dup", fd), fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 700)]
    return show(
        inheritable=[os.get_inheritable(copy) for copy in copies],
        open=len(os.listdir("/proc/self/fd")),
        negative=attempt(fcntl.fcntl, fd, fcntl.F_DUPFD, -1),
    )


@case
def an_event_cannot_be_opened_through_proc():
    fd, pid = event(), os.getpid()
    pipe = fcntl.fcntl(os.pipe()[0], fcntl.F_DUPFD, 600)
    homes = ("/proc/self", "/proc/thread-self", f"/proc/{pid}", f"/proc/{pid}/task/{pid}", "/dev")
    directory = os.open("/proc/self/fd", os.O_RDONLY)
    return show(
        event=[attempt(os.open, f"{home}/fd/{fd}", os.O_RDONLY) for home in homes],
        relative=attempt(lambda: os.open(str(fd), os.O_RDONLY, dir_fd=directory)),
        link=attempt(os.open, f"/dev/fd/{fd}", os.O_RDONLY | os.O_NOFOLLOW),
        pipe=attempt(os.open, f"/dev/fd/{pipe}", os.O_RDONLY),
    )


# Passing


@case
def passed_from_a_process_that_has_gone():
    ours, theirs = socket.socketpair()
    target = os.getpid()
    Child(lambda: socket.send_fds(theirs, [b"."], [0, event(pid=target, period=MS)])).finish()
    other, fd = socket.recv_fds(ours, 1, 2, socket.MSG_CMSG_CLOEXEC)[1]
    return show(other=other, advances=p.advances(fd), ring=attempt(Ring, fd))


@case
def passed_to_a_process_that_already_waits():
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        os._exit(len(os.read(socket.recv_fds(theirs, 1, 1)[1][0], 8)))
    time.sleep(0.05)
    socket.send_fds(ours, [b"."], [event()])
    return show(read=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


@case
def passed_and_peeked_at_first():
    ours, theirs = socket.socketpair()
    socket.send_fds(theirs, [b"."], [event()])
    received = [ours.recvmsg(1, 64, flags)[1][0][2] for flags in (socket.MSG_PEEK, 0)]
    return show(reads=[attempt(p.count, *struct.unpack("i", data)) for data in received])


@case
def passed_with_sendmmsg_and_recvmmsg():
    ours, theirs = socket.socketpair(type=socket.SOCK_DGRAM)
    control, messages = ctypes.create_string_buffer(24), ctypes.create_string_buffer(128)
    struct.pack_into("Qiii", control, 0, 20, socket.SOL_SOCKET, socket.SCM_RIGHTS, event())
    struct.pack_into("QQ", messages, 64 + 32, ctypes.addressof(control), len(control))
    p.libc("sendmmsg", theirs.fileno(), ctypes.addressof(messages), 2, 0)
    p.libc("recvmmsg", ours.fileno(), ctypes.addressof(messages), 2, 0, 0)
    return attempt(p.count, *struct.unpack_from("i", control, 16))


@case
def taken_with_pidfd_getfd():
    try:
        myself = p.libc("syscall", SYS_PIDFD_OPEN, os.getpid(), 0)
        fd = p.libc("syscall", SYS_PIDFD_GETFD, myself, event(), 0)
    except PermissionError:
        fd = event()  # the host forbids it
    return show(advances=p.advances(fd))


# Rings


@case
def a_forked_child_has_no_ring():
    fd = event(period=MS)
    ring = Ring(fd, 8)
    ending = ending_of(lambda: ring.word(0))
    child = Child()
    unmap(ring)
    other_size = attempt(Ring, fd, 16)
    child.finish()
    return show(ending=ending, other_size=other_size)


@case
def data_pages_cannot_be_written():
    def write(offset, **options):
        ctypes.c_uint64.from_address(Ring(event(), **options).address + offset).value = 0

    return show(
        control=ending_of(lambda: write(p.DATA_TAIL)),
        data=ending_of(lambda: write(PAGE)),
        read_only=ending_of(lambda: write(PAGE, writable=False)),
    )


@case
def a_mapped_event_cannot_seek():
    def after_mmap(call, *arguments):
        Ring(fd := event())
        return attempt(call, fd, *arguments), p.advances(fd)

    return show(lseek=after_mmap(os.lseek, 0, 0), pread=after_mmap(os.pread, 8, 0))


@case
def epoll_before_mmap():
    fd, epoll = p.tracker(p.COMM | p.WATERMARK, wakeup=1), select.epoll()
    epoll.register(fd, select.EPOLLIN)
    Ring(fd)
    return show(wakes=wakes(epoll), removed=attempt(epoll.unregister, fd))


@case
def epoll_outlives_a_closed_duplicate():
    (fd, _), epoll = eager_tracker(), select.epoll()
    epoll.register(fd, select.EPOLLIN)
    os.dup(fd)
    os.close(fd)
    return show(wakes=wakes(epoll))


@case_on_x86
def epoll_in_a_thread_that_already_waits():
    (fd, _), epoll, ready = eager_tracker(), select.epoll(), ctypes.create_string_buffer(16)
    results = []

    def wait():
        results.append(p.libc("epoll_wait", epoll.fileno(), ctypes.addressof(ready), 1, 5000))

    waiter = threading.Thread(target=wait)
    waiter.start()
    time.sleep(0.05)
    epoll.register(fd, select.EPOLLIN)
    rename("wake")
    waiter.join()
    return show(results=results)


# Signals


def outcomes_under_a_timer(*calls):
    """Python's handlers lack SA_RESTART, and calls through ctypes are not retried."""
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    outcomes = {attempt(call) for _ in range(60) for call in calls}
    signal.setitimer(signal.ITIMER_REAL, 0)
    return sorted(outcomes)


@case
def a_timer_fails_no_open_and_leaks_no_descriptor():
    def open_and_map():
        unmap(Ring(fd := event()))
        os.close(fd)

    before = len(os.listdir("/proc/self/fd"))
    outcomes = outcomes_under_a_timer(open_and_map)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    return show(outcomes=outcomes, leaked=len(os.listdir("/proc/self/fd")) - before, mask=blocked)


@case
def a_timer_fails_no_call_of_a_program_without_events():
    code = fcntl.fcntl(os.open(sys.executable, os.O_RDONLY), fcntl.F_DUPFD, 600)
    buffer = ctypes.create_string_buffer(128)
    address = ctypes.addressof(buffer)
    return show(
        outcomes=outcomes_under_a_timer(
            lambda: p.map_pages(code, 1, prot=5, flags=2),
            lambda: p.libc("read", code, address, 8),
            lambda: p.libc("lseek", code, 0, 0),
            lambda: p.libc("sched_getaffinity", 0, 128, address),
        )
    )


@case
def a_signal_still_ends_a_true_sleep():
    empty = fcntl.fcntl(os.pipe()[0], fcntl.F_DUPFD, 600)
    buffer = ctypes.create_string_buffer(16)
    address, epoll = ctypes.addressof(buffer), select.epoll()
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    return show(
        read=attempt(p.libc, "read", empty, address, 1),
        poll=attempt(p.libc, "poll", 0, 0, 5000),
        epoll=attempt(p.libc, "epoll_wait", epoll.fileno(), address, 1, 5000),
    )


@case_on_x86
def ignored_signals_neither_end_a_wait_nor_prolong_it_for_ever():
    waiter, epoll, ready = os.getpid(), select.epoll(), ctypes.create_string_buffer(16)
    if not (pid := os.fork()):
        while os.getppid() == waiter:
            os.kill(waiter, signal.SIGWINCH)
            time.sleep(0.01)
        os._exit(0)
    began = time.monotonic()
    outcome = attempt(p.libc, "epoll_wait", epoll.fileno(), ctypes.addressof(ready), 1, 100)
    os.kill(pid, signal.SIGKILL)
    return show(outcome=outcome, waited=time.monotonic() - began >= 0.099)


def once_asleep(tid):
    with open(f"/proc/{tid}/stat") as stat:
        while os.pread(stat.fileno(), 256, 0).rpartition(b") ")[2][:1] != b"S":
            time.sleep(0.001)


def send_under(disturb, send):
    """The other end reads a little, disturbs the sender, and so on. Did all come, and in order?"""
    ours, theirs = socket.socketpair()
    data, sender = os.urandom(1 << 20), os.getpid()
    if not (pid := os.fork()):
        ours.close()
        got = b""
        while piece := theirs.recv(1 << 17):
            got += piece
            once_asleep(sender)
            disturb(sender)
        os._exit(got != data)
    sent = send(ours, data)
    ours.close()
    return sent == len(data), os.waitpid(pid, 0)[1] == 0


@case_on_x86
def an_ignored_signal_cuts_no_write_short():
    def parts(data):
        return [data[:300_000], b"", data[300_000:700_000], data[700_000:]]

    def from_a_file(ours, data):
        with tempfile.TemporaryFile(buffering=0) as file:
            file.write(data)
            return os.sendfile(ours.fileno(), file.fileno(), 0, 2 * len(data))

    def from_a_pipe(ours, data):
        reader, writer = os.pipe()
        fcntl.fcntl(writer, F_SETPIPE_SZ, len(data))
        os.write(writer, data)
        return os.splice(reader, ours.fileno(), 2 * len(data))

    sends = {
        "write": lambda ours, data: os.write(ours.fileno(), data),
        "writev": lambda ours, data: os.writev(ours.fileno(), parts(data)),
        "send": lambda ours, data: ours.send(data),
        "sendmsg": lambda ours, data: ours.sendmsg(parts(data)),
        "sendfile": from_a_file,
        "splice": from_a_pipe,
    }

    def disturb(pid):
        os.kill(pid, signal.SIGCHLD)

    return show(**{name: send_under(disturb, send) for name, send in sends.items()})


@case
def a_handled_signal_still_cuts_a_write_short():
    signal.signal(signal.SIGPWR, lambda *_: None)

    def disturb(pid):
        os.kill(pid, signal.SIGCHLD)
        os.kill(pid, signal.SIGPWR)

    return show(whole=send_under(disturb, lambda ours, data: ours.send(data)))


def receive_under_a_signal(receive):
    ours, theirs = socket.socketpair()
    receiver = os.getpid()
    theirs.send(b"ab")
    if not os.fork():
        time.sleep(0.02)
        once_asleep(receiver)
        os.kill(receiver, signal.SIGCHLD)
        time.sleep(0.02)
        theirs.send(b"cdef")
        os._exit(0)
    return receive(ours)


@case_on_x86
def an_ignored_signal_cuts_no_receive_short():
    def into_parts(ours):
        parts = [bytearray(1), bytearray(2), bytearray(2)]
        return ours.recvmsg_into(parts, 0, socket.MSG_WAITALL)[0], b"".join(parts)

    return show(
        recv=receive_under_a_signal(lambda ours: ours.recv(4, socket.MSG_WAITALL)),
        recvmsg=receive_under_a_signal(into_parts),
    )


@case_on_x86
def an_event_in_an_epoll_set_cuts_no_other_threads_write_short():
    (reader, writer), written = os.pipe(), []

    def write():
        written.append(os.write(writer, bytes(1 << 18)))
        os.close(writer)

    (thread := threading.Thread(target=write)).start()
    select.select([reader], [], [])
    select.epoll().register(event(), select.EPOLLIN)
    time.sleep(0.02)
    while os.read(reader, 1 << 16):
        pass
    thread.join()
    return show(written=written)


if __name__ == "__main__":
    p.main()

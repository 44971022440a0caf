"""A program reaches nothing outside its tree, and no input of its own disturbs the daemon."""

import os


def test_a_real_process_outside_the_tree_cannot_be_measured(me):
    source = f"""
        daemons = [os.getppid()]
        for _ in range(2):
            daemons.append(int(Path(f"/proc/{{daemons[-1]}}/stat").read_text().split()[3]))
        print(*{{attempt(event, pid=pid) for pid in (1, {os.getpid()}, *daemons)}})
    """

    assert me.script(source, "--uid", 0) == ["EACCES"]


def test_a_real_process_outside_the_tree_cannot_be_described(me):
    done = me.run("--uid", 0, me.public / "sideband", os.getpid(), check=False)

    assert (done.stdout, done.stderr) == ("", "sideband: Permission denied\n")


def test_overflow_signals_cannot_be_sent_outside_the_tree(me):
    source = f"print(attempt(fcntl.fcntl, event(), fcntl.F_SETOWN, {os.getpid()}))"

    assert me.script(source) == ["ESRCH"]


def test_no_attr_and_no_ioctl_gives_eio(me):
    source = """
        import random
        random.seed(0)
        results, mapped = set(), []
        for _ in range(1200):
            attr = Attr(
                type=random.choice([0, 1, 1, 3, 4]),
                config=random.randrange(10),
                period=random.choice([0, 1, 1000, MS, 2**62]),
                sample_type=random.getrandbits(25) & random.getrandbits(25) & ~(1 << 11 | 1 << 20),
                bits=random.getrandbits(31) & random.getrandbits(31) & random.getrandbits(31),
            )
            for _ in range(random.randrange(3)):
                attr.buffer[random.randrange(140)] = random.getrandbits(8)
            try:
                fd = attr.open(cpu=random.choice([-1, -1, 3]))
            except OSError as error:
                results.add(errno.errorcode[error.errno])
                continue
            try:
                pages = random.choice([1, 2, 3])
                address = map_pages(fd, pages, random.choice([1, 3]))
            except OSError as error:
                address = results.add(errno.errorcode[error.errno])
            request = random.choice([0x2400, 0x40082400, 0x40042400]) + random.randrange(13)
            argument = random.choice([0, 1, -1, fd, 2**31, ctypes.addressof(attr.buffer)])
            results |= {attempt(ioctl, fd, request, argument), attempt(words, fd)}
            results.add("opened")
            os.close(fd)
            if address:
                libc("munmap", address, pages * PAGE)
        print(*results)
    """

    results = me.script(source, "--uid", 0, "--scenario", "idle")[0].split()

    assert "EIO" not in results and {"opened", "EINVAL", "E2BIG"} <= set(results)


def test_scribbling_on_a_ring_disturbs_no_other_event(me):
    source = """
        import random
        random.seed(0)
        bystander = Ring(tracker(COMM))
        for bits in (COMM, COMM | WRITE_BACKWARD):
            fd = tracker(bits)
            Ring(fd, 1, writable=False)
            address = Ring(fd, 1).address
            libc("mprotect", address, 2 * PAGE, mmap.PROT_READ | mmap.PROT_WRITE)
            for _ in range(200):
                ctypes.memmove(address, random.randbytes(2 * PAGE), 2 * PAGE)
                rename("scribbled")
        print(len(bystander.drain()))
    """

    assert me.script(source) == ["400"]


def test_opening_and_closing_leaves_the_daemon_no_descriptors(me):
    source = """
        daemon = os.getppid()
        for _ in range(2):
            daemon = int(Path(f"/proc/{daemon}/stat").read_text().split()[3])
        for rounds in (1, 100):
            for _ in range(rounds):
                child = Child(int)
                fd = event(pid=child.pid, period=MS)
                ring = Ring(fd)
                child.finish()
                poll(fd)
                os.close(fd)
                libc("munmap", ring.address, PAGE + ring.size)
                os.close(child.gate)
            attempt(event, group=999)
            print(len(os.listdir(f"/proc/{daemon}/fd")))
    """

    before, after = me.script(source)

    assert before == after

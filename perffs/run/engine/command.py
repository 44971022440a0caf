"""The command line on which the engine runs a program."""

_OPTIONS = (
    b"--tool=perffs",
    b"--command-line-only=yes",  # no .valgrindrc, and no VALGRIND_OPTS
    b"--quiet",
    b"--log-fd=-1",  # a crash is the program's to report
    b"--vgdb=no",
    b"--fair-sched=yes",  # the other lock is a pipe with a number that the filter traps
    b"--max-threads=4096",
    # A handler may resume after a fault, and must find every register as the CPU would have it.
    b"--vex-iropt-register-updates=allregs-at-mem-access",
)


def leading_arguments(path: bytes, name: bytes, execve_path: bytes, *options: bytes) -> list[bytes]:
    """What comes before the program's own arguments. tool/disguise.c takes it away again."""
    return [b"perffs-engine", *_OPTIONS, *options, path, name, execve_path]

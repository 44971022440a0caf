"""The command line on which the engine runs a program."""

_OPTIONS = (
    "--tool=perffs",
    "--command-line-only=yes",  # no .valgrindrc, and no VALGRIND_OPTS
    "--quiet",
    "--log-fd=-1",  # a crash is the program's to report
    "--vgdb=no",
    "--fair-sched=yes",  # the other lock is a pipe with a number that the filter traps
    "--max-threads=4096",
    # A handler may resume after a fault, and must find every register as the CPU would have it.
    "--vex-iropt-register-updates=allregs-at-mem-access",
)


def leading_arguments(path: str, name: str, execve_path: str, *options: str) -> list[str]:
    """What comes before the program's own arguments. tool/disguise.c takes it away again."""
    return ["perffs-engine", *_OPTIONS, *options, path, name, execve_path]

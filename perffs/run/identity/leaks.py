"""What a program can still learn of the host, on every host. `perffs doctor` lists these."""

SHOWS_THROUGH = {
    "the instruction set": "CPUID's feature bits, AT_HWCAP and uname's machine are the host's",
    "the C library's view": "its loader asks the true CPU, so sysconf gives the host's caches",
    "rdtsc, rdtscp and rdpid": "they give the host's time stamp and CPU number",
    "the page size": "it is the host's on every machine",
    "rseq": "it fails with ENOSYS, so that sched_getcpu has to ask perffs",
    "the kernel's release": "uname and /proc/version give the host's, unless --kernel is given",
    "the rest of /proc and /sys": "memory, interrupts, devices and processes are the host's",
    "/proc/PID/stat": "its processor is one of the host's",
    "simulated cgroups": "they open by name, but their parents do not list them",
    "debugged processes": "under gdb or strace, CPUID is the host's and rdpmc is not offered",
}

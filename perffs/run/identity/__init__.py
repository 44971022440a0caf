"""What a program can learn of its machine without opening one of the mirror's files.

processor   who answers cpuid and rdpmc, and when a process starts to have them trapped
binaries    what an executable or a library will ask
patches     changing its cpuid instructions, where the host cannot trap them
segv        undoing what a trapped instruction does to the handling of SIGSEGV
whereabouts which CPU a thread is on, and which it may use
procfiles   the files of /proc that are part the host's and part the machine's
cgroups     the directories of simulated cgroups
leaks       what still shows through
"""

"""How the daemon gets control: the seccomp filter with its listener, and ptrace stops."""

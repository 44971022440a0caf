"""The real machine that perffs runs on: /proc, mounts and system calls. Needs no trio."""

"""The real machine that perffs runs on: its mounts and processes. Needs no trio."""

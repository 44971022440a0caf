"""The door by which unmodified programs reach the machine: trapped calls and real processes.

`server.Bridge` runs programs, and `abilities.probe` says what this host allows. The keeper starts
in a bare interpreter, so it and what it imports use the standard library alone.
"""

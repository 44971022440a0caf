"""Executed counts: a software PMU that counts the instructions which a program really runs.

tool/         the engine, a Valgrind tool in C, which runs the program
protocol.py   what the engine and the daemon say to each other
build.py      compiles the engine on first use; selftest.py tries the result
slot.py       the daemon's end of the memory that it shares with a thread
command.py    the engine's command line
"""

"""One booted machine: its files, its time and its journal."""

"""The process that holds a machine: real time, its doors, start-up and shutdown."""

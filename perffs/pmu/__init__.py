"""The PMU drivers, one to a module."""

"""Drivers and parts of drivers that record more than a count and an address."""

"""The drivers of POWER machines."""

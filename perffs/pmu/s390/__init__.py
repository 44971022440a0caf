"""The drivers of s390's CPU-Measurement Facilities."""

"""The perf_event ABI as data: constants, attr, records, event syntax and file formats."""

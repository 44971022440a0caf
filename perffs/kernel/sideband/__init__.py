"""The records that describe tasks, as opposed to samples."""

"""The ring buffer: writing records, waking readers, and reading them back."""

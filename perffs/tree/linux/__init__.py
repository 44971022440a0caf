"""sys/ and proc/: the files that Linux itself has."""

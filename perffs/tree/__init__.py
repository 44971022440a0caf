"""The files, as declarative nodes that know nothing of FUSE."""

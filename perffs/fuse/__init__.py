"""The FUSE door: inodes and file handles over the tree."""

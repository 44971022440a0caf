"""One small translator for each trapped system call. `table` lists them."""

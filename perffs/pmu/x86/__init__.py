"""The drivers of Intel and AMD machines. IBS and Intel PT are among the `recorders`."""

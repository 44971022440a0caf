"""Starting a program: its keeper, its namespace and its copy of the machine's files."""
